//! The ground state of an open chain by two-site DMRG: `dmrg --sites 100 --bond 256 --symmetry u1`.
//!
//! The chain is Heisenberg's, or with `--symmetry fermions` one of free fermions. Only its space and the energy of one
//! bond know the symmetry. All diagrams are planar, so fermions need no signs.

use std::time::Instant;

use clap::{Parser, ValueEnum};
use tensorhlo::symmetry::{FermionParity, SU2, Space, Structure, Trivial, U1};
use tensorhlo::{DType::F64, Krylov, Result, Tensor, linalg, tensor};

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(2..))]
    sites: u16,
    /// The most states on a bond; a multiplet counts with all of its own
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(2..))]
    bond: u16,
    #[arg(long, default_value = "su2")]
    symmetry: Model,
    /// Stop once a sweep, there and back, lowers the energy of a site by less than this
    #[arg(long, default_value_t = 1e-10)]
    tolerance: f64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Model {
    None,
    U1,
    Su2,
    Fermions,
}

/// The energy of two neighbours.
fn coupling(model: Model) -> Result<Tensor> {
    let site = match model {
        Model::None => Space::new(Trivial, [(0, 2)]),
        Model::U1 => Space::new(U1, [(1, 1), (-1, 1)]),
        Model::Su2 => Space::new(SU2, [(1, 1)]),
        Model::Fermions => Space::new((FermionParity, U1), [([0, 0], 1), ([1, 1], 1)]),
    }?;
    let (along, exchange) = if model == Model::Fermions { (0.0, -1.0) } else { (0.25, 0.5) };
    let dense = Tensor::from_fn(&[2; 4], |i| match (i[..2] == i[2..], i[0] == i[1]) {
        (true, true) => along,
        (true, false) => -along,
        (false, is_parallel) => exchange * f64::from(!is_parallel && i[2] != i[3]),
    })?;
    dense.project_symmetric(&Structure::new([&site, &site], [&site, &site])?, 1e-14)
}

fn identity(space: &Space) -> Result<Tensor> {
    Structure::new([space], [space])?.identity(F64)
}

/// `left ⊗ right ← fuse(left, right)`
fn fuser(left: &Space, right: &Space) -> Result<Tensor> {
    Structure::new([left, right], [&left.fuse(right)?])?.isometry(F64)
}

/// The space of the last leg of a tensor's domain.
fn last(tensor: &Tensor) -> &Space {
    tensor.structure().and_then(|own| own.domain().last()).expect("it has one")
}

/// The tensor of the matrix product operator, and its states before the first site and after the last.
fn operator(h: &Tensor) -> Result<[Tensor; 3]> {
    let (u, s, v) = tensor!(@planar u[a; c k], s[k; l], v[l b; d] := svd(h[a b; c d]; rtol = 1e-12))?;
    let (one, unit) = (identity(last(h))?, Space::unit(last(h).symmetry()));
    let states = last(&s).direct_sum(&unit)?.direct_sum(&unit)?;
    let before = Structure::new([&states], [])?.isometry(F64)?;
    let others = linalg::left_null(&before, None)?;
    let first = Structure::new([last(&others)], [])?.isometry(F64)?;
    let (after, between) = (others.compose(&first)?, others.compose(&linalg::left_null(&first, None)?)?);
    let w = tensor!(@planar [m a; b n] := before[m] * one[a; b] * conj(before[n])
        + before[m] * u[a; b k] * s[k; l] * conj(between[n; l])
        + between[m; l] * v[l a; b] * conj(after[n])
        + after[m] * one[a; b] * conj(after[n]))?;
    Ok([w, before, after])
}

/// A product of the ground states of pairs, whose tensors are isometries from the right.
fn dimers(h: &Tensor, sites: usize) -> Result<Vec<Tensor>> {
    let (_, pair) = tensor!(@planar e[k; l], pair[a b; k] := eigh(h[a b; c d]; lowest = 1))?;
    let (mut state, mut bond) = (Vec::new(), Space::unit(last(h).symmetry()));
    for _ in 0..sites / 2 {
        let fuse = fuser(&bond, last(&pair))?;
        let (a, b) = tensor!(@planar a[l s; k], b[k t; r] := qr(pair[s t; c] * fuse[l c; r]))?;
        bond = last(&fuse).clone();
        state.extend([a, b]);
    }
    state.extend((sites % 2 == 1).then(|| fuser(&bond, last(h))).transpose()?);
    Ok(state)
}

fn from_left(left: &Tensor, a: &Tensor, w: &Tensor) -> Result<Tensor> {
    tensor!(@planar [x n; r] := left[y m; l] * a[l t; r] * w[m s; t n] * conj(a[y s; x]))
}

fn from_right(right: &Tensor, b: &Tensor, w: &Tensor) -> Result<Tensor> {
    tensor!(@planar [l m; y] := b[l t; r] * w[m s; t n] * conj(b[y s; x]) * right[r n; x])
}

fn dmrg(Arguments { sites, bond, symmetry, tolerance }: Arguments) -> Result<f64> {
    let (h, sites, start) = (coupling(symmetry)?, usize::from(sites), Instant::now());
    let ([w, before, after], mut state) = (operator(&h)?, dimers(&h, sites)?);
    // `sides[i]` has all sites before the bond `i`, or all after it.
    let ends = [identity(&Space::unit(last(&h).symmetry()))?, identity(last(&state[sites - 1]))?];
    let mut sides = vec![tensor!(@planar [y m; l] := ends[0][y; l] * conj(before[m]))?];
    for a in &state[..sites - 1] {
        sides.push(from_left(&sides[sides.len() - 1], a, &w)?);
    }
    sides.push(tensor!(@planar [r n; x] := ends[1][r; x] * after[n])?);

    let (mut energy, mut products) = (f64::INFINITY, 0);
    // The neighbours change again at once, so a few products do.
    let solver = Krylov::default().tolerance(1e-10).budget(6);
    for sweep in 1.. {
        let (previous, mut largest) = (energy, 0f64);
        let leftward = (1..sites - 1).rev().map(|i| (i, true));
        for (i, goes_left) in leftward.chain((0..(sites - 2).max(1)).map(|i| (i, false))) {
            let (left, right) = (&sides[i], &sides[i + 2]);
            let effective = |x: &Tensor| tensor!(@planar [y a; z b] := left[y m; l] * x[l s; r t] * w[m a; s n] * w[n b; t o] * right[r o; z]);
            let found = solver.lowest(
                effective,
                &tensor!(@planar [l s; r t] := state[i][l s; k] * state[i + 1][k t; r])?,
                1,
            )?;
            (energy, products) = (found.values[0], products + found.products);
            let x = &found.vectors[0];
            (state[i], state[i + 1]) = match goes_left {
                true => tensor! {
                    @planar u[l s; j], d[j; k], v[k t; r] := svd(x[l s; r t]; rank = bond, rtol = 1e-14);
                    @planar a[l s; k] := u[l s; j] * d[j; k];
                    return a, v
                },
                false => tensor! {
                    @planar u[l s; j], d[j; k], v[k t; r] := svd(x[l s; r t]; rank = bond, rtol = 1e-14);
                    @planar b[j t; r] := d[j; k] * v[k t; r];
                    return u, b
                },
            }?;
            sides[i + 1] = if goes_left {
                from_right(right, &state[i + 1], &w)
            } else {
                from_left(left, &state[i], &w)
            }?;
            largest = largest.max(last(&state[i]).dim());
        }
        println!(
            "sweep {sweep:2}  energy {energy:.12}  bond {largest:4}  products {products:6}  {:.2} s",
            start.elapsed().as_secs_f64()
        );
        if previous - energy <= tolerance.max(0.0) * sites as f64 {
            break;
        }
    }
    Ok(energy)
}

/// The sum of the negative levels of one particle.
fn free_fermions(sites: u16) -> f64 {
    (1..=sites / 2)
        .map(|k| -2.0 * (std::f64::consts::PI * f64::from(k) / (f64::from(sites) + 1.0)).cos())
        .sum()
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if arguments.symmetry == Model::Fermions {
        println!("exact {:.12}", free_fermions(arguments.sites));
    }
    println!("{:.12}", dmrg(arguments)?);
    Ok(())
}

#[test]
fn every_symmetry_finds_the_exact_energy() -> Result<()> {
    let heisenberg =
        [Model::None, Model::U1, Model::Su2].map(|model| [(model, 10, -4.258035207283), (model, 3, -1.0)]);
    let fermions = [2, 7, 10].map(|sites| (Model::Fermions, sites, free_fermions(sites)));
    for (symmetry, sites, exact) in heisenberg.into_iter().flatten().chain(fermions) {
        let energy = dmrg(Arguments { sites, bond: 64, symmetry, tolerance: 1e-13 })?;
        assert!((energy - exact).abs() < 1e-12, "{energy} is not {exact}");
    }
    Ok(())
}
