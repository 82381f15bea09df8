//! Moving and contracting the legs of symmetric tensors, against dense tensors and the rules of diagrams.

use fastrand::Rng;
use tensorhlo::symmetry::{Braiding::*, *};
use tensorhlo::{DType, Engine, Krylov, Options, Result, Target, Tensor, c128, jit, linalg, tensor};

use crate::support::*;
use crate::symmetries::*;

/// Each seed has its engine, so that all are used without compiling every case.
fn each(braidings: &[Braiding], cases: u32, test: impl Fn(&Sample, &mut Rng, DType) -> Result<()>) {
    for sample in samples(braidings) {
        let count = std::cell::Cell::new(0);
        property(cases, |rng| {
            let engine = Engine::ALL.get(count.replace(count.get() + 1)).copied().unwrap_or_default();
            let dtype = if rng.bool() { DType::F64 } else { DType::C128 };
            or_device(engine).scope(|| test(&sample, rng, dtype)).unwrap();
        });
    }
}

fn shuffled(rng: &mut Rng, len: usize) -> Vec<usize> {
    let mut all = Vec::from_iter(0..len);
    rng.shuffle(&mut all);
    all
}

/// A random network with traces, conjugates and diagonal tensors: its left side, its factors and their tensors.
fn network(sample: &Sample, rng: &mut Rng, dtype: DType, most: usize) -> (String, Vec<String>, Vec<Tensor>) {
    let mut legs = vec![Vec::new(); rng.usize(1..=4)];
    let (open, count) = (rng.usize(..=3), legs.len());
    let (mut factors, mut tensors) = (Vec::new(), Vec::new());
    for label in 0..open + count + rng.usize(..2) {
        let space = sample.space(rng, most);
        let mut place = |rng: &mut Rng, end: (usize, Space)| {
            let owner =
                [(); 2].map(|()| rng.usize(..count)).into_iter().min_by_key(|k| legs[*k].len()).unwrap();
            legs[owner].push(end);
        };
        if label >= open {
            let has_diagonal = rng.u8(..5) == 0;
            place(rng, (if has_diagonal { label + 100 } else { label }, space.dual()));
            if has_diagonal {
                factors.push(format!("T{}[i{} i{label}]", tensors.len(), label + 100));
                tensors.push(Structure::diagonal(&space).unwrap().random(dtype, rng.u64(..)).unwrap());
            }
        }
        place(rng, (label, space));
    }
    for mut own in legs.into_iter().filter(|own| !own.is_empty()) {
        rng.shuffle(&mut own);
        let (conj, split) = (rng.u8(..3) == 0, rng.usize(..=own.len()));
        let text = format!(
            "T{}[{}]",
            tensors.len(),
            Vec::from_iter(own.iter().map(|(label, _)| format!("i{label}"))).join(" ")
        );
        factors.push(if conj { format!("conj({text})") } else { text });
        tensors.push(with_legs(
            rng,
            dtype,
            &Vec::from_iter(own.iter().map(|(_, leg)| if conj { leg.dual() } else { leg.clone() })),
            split,
        ));
    }
    let mut left = Vec::from_iter(shuffled(rng, open).iter().map(|label| format!("i{label}")));
    left.insert(rng.usize(..=open), ";".into());
    (format!("C[{}]", left.join(" ")), factors, tensors)
}

fn evaluate(text: &str, tensors: &[Tensor], options: &Options) -> Result<Tensor> {
    let names = Vec::from_iter((0..tensors.len()).map(|k| format!("T{k}")));
    Ok(notation(text)?
        .run(&Vec::from_iter(names.iter().map(String::as_str).zip(tensors)), options)?
        .remove(0)
        .1)
}

#[test]
pub fn for_bosons_every_network_commutes_with_the_dense_form() {
    each(&[Bosonic], 30, |sample, rng, dtype| {
        let (left, factors, tensors) = network(sample, rng, dtype, 2);
        let (text, dense) = (
            format!("{left} := 0.5 * {}", factors.join(" * ")),
            tensors.iter().map(Tensor::to_dense).collect::<Result<Vec<_>>>()?,
        );
        let expected = Engine::Direct.scope(|| evaluate(&text, &dense, &Options::default()))?;
        assert_same(&evaluate(&text, &tensors, &Options::default())?.to_dense()?, &expected);
        Ok(())
    });
}

#[test]
fn for_fermions_the_order_of_contraction_does_not_matter() {
    each(&[Fermionic], 40, |sample, rng, dtype| {
        let (left, mut factors, tensors) = network(sample, rng, dtype, 2);
        let found = evaluate(&format!("{left} := {}", factors.join(" * ")), &tensors, &Options::default())?;
        while factors.len() > 1 {
            rng.shuffle(&mut factors);
            let pair = factors.split_off(factors.len() - 2);
            factors.push(format!("({})", pair.join(" * ")));
        }
        assert_same(&evaluate(&format!("{left} := {}", factors[0]), &tensors, &Options::default())?, &found);
        Ok(())
    });
}

/// Thick legs take the kernels' other ways: tiles, packing, boxes, threads, and products tree by tree.
#[test]
fn thick_legs_agree_with_dense_tensors() {
    for sample in &samples(&[Bosonic])[..4] {
        property(6, |rng| {
            let dtype = *rng.choice(&[DType::F32, DType::F64, DType::C64, DType::C128]).unwrap();
            let [v, w] = [(); 2]
                .map(|()| rng.usize(4..=if sample.1.len() == 1 { 300 } else { 40 }))
                .map(|most| sample.space(rng, most));
            let [p, m] = sample.spaces(rng, 2);
            let tensors = [
                map(rng, dtype, [&v, &p], [&w]),
                map(rng, dtype, [&w, &m], [&v]),
                map(rng, dtype, [&p], [&p, &m]),
            ];
            let dense = tensors.each_ref().map(|own| own.to_dense().unwrap());
            for text in [
                "C[d; b a] := T0[a s; r] * T1[r m; d] * T2[b; s m]",
                "C[r s; a] := 2 * T0[a s; r] - T0[a t; r] * T2[u; t m] * conj(T2[u; s m])",
                "C[s; t] := T0[a s; r] * conj(T0[a t; r])",
                "C[r; q] := T0[a s; r] * conj(T0[a s; q])",
            ] {
                let [found, expected] =
                    [&tensors, &dense].map(|own| evaluate(text, own, &Options::default()).unwrap());
                let tolerance = if matches!(dtype, DType::F32 | DType::C64) { 1e-5 } else { 1e-13 };
                assert!(
                    size(found.to_dense().unwrap() - &expected) <= tolerance * size(Ok(expected)),
                    "{text} on {v} and {w} in {dtype}"
                );
            }
        });
    }
}

#[test]
fn long_thin_blocks_agree_with_dense_tensors() -> Result<()> {
    for [v, p] in
        [["U1(0 => 130, 2 => 71)", "U1(1 => 1, -1 => 2)"], ["SU2(0 => 97, 1 => 83)", "SU2(1/2 => 1)"]]
    {
        let [v, p] = [v.parse::<Space>()?, p.parse()?];
        let x = Structure::new([&v, &p], [&v, &p])?.random(DType::F64, 0)?;
        for [a, b, c, d] in [[0, 2, 1, 3], [2, 0, 3, 1]] {
            assert_same(
                &x.permute(&[a, b], &[c, d])?.to_dense()?,
                &x.to_dense()?.permute(&[a, b, c, d], &[])?,
            );
        }
    }
    Ok(())
}

#[test]
fn moves_keep_the_norm_and_can_be_undone() {
    each(&ALL, 8, |sample, rng, dtype| {
        let (legs, rank) = (sample.spaces::<4>(rng, 2), rng.usize(1..=4));
        let [split, other] = [(); 2].map(|()| rng.usize(..=rank));
        let (t, axes, levels) =
            (with_legs(rng, dtype, &legs[..rank], split), shuffled(rng, rank), shuffled(rng, rank));
        let inverse = |axes: &[usize]| {
            Vec::from_iter((0..rank).map(|axis| axes.iter().position(|own| *own == axis).unwrap()))
        };
        let (moved, back) = (t.braid(&axes[..other], &axes[other..], &levels)?, inverse(&axes));
        assert_same(&moved.norm()?, &t.norm()?);
        assert_same(
            &moved.braid(
                &back[..split],
                &back[split..],
                &Vec::from_iter(axes.iter().map(|axis| levels[*axis])),
            )?,
            &t,
        );
        if sample.0.braiding() == Bosonic {
            assert_same(
                &t.permute(&axes[..other], &axes[other..])?.to_dense()?,
                &t.to_dense()?.permute(&axes, &[])?,
            );
            assert_same(&t.conj()?.to_dense()?, &t.to_dense()?.conj()?);
            assert_same(&t.to_dense()?.project_symmetric(t.structure().unwrap(), 1e-14)?, &t);
        }
        // One step around at a time, all the way.
        let step = Vec::from_iter((1..rank).chain([0]));
        let around = (0..rank).try_fold(t.repartition(rank)?, |own, _| own.transpose(&step, &[]))?;
        assert_same(&around.repartition(split)?, &t);
        assert_same(
            &t.twist(&axes[..1], false)?.flip(&axes, false)?.flip(&axes, true)?.twist(&axes[..1], true)?,
            &t,
        );
        assert_same(&t.adjoint()?.repartition(rank - other)?, &t.repartition(other)?.adjoint()?);
        assert_same(&t.adjoint()?.compose(&t)?.tr()?, &t.inner(&t)?);
        Ok(())
    });
}

#[test]
fn crossings_obey_the_rules_of_braids() {
    each(&ALL, 5, |sample, rng, dtype| {
        let [u, v, w, z] = sample.spaces(rng, 1);
        let (t, m) = (map(rng, dtype, [&u, &v, &w], [&z]), map(rng, dtype, [&u], [&u]));
        let left = tensor!(@planar [a b c; z] := τ[a b; d e] * τ[e c; f k] * τ[d f; i j] * t[i j k; z])?;
        let right = tensor!(@planar [a b c; z] := τ[b c; d e] * τ[a d; i f] * τ[f e; j k] * t[i j k; z])?;
        assert_same(&left, &right);
        assert_same(&left, &t.braid(&[2, 1, 0], &[3], &[0, 1, 2, 3])?);
        let (once, crossing) =
            (tensor!(@planar [a b c; z] := τ[a b; i j] * t[i j c; z])?, Tensor::crossing(dtype, &u, &v)?);
        assert_same(&tensor!(@planar [a b c; z] := crossing[a b; i j] * t[i j c; z])?, &once);
        assert_same(&tensor!(@planar [i j c; z] := conj(τ[a b; i j]) * once[a b c; z])?, &t);
        // Turned by a quarter, a crossing is its own inverse.
        assert_same(&tensor!(@planar [i j c; z] := τ[j b; i a] * once[a b c; z])?, &t);
        assert_same(&tensor!(@planar [a; b] := τ[a l; k l] * m[k; b])?, &m.twist(&[0], false)?);
        // A tensor slides beneath a line.
        let above = tensor!(@planar [a b c; z] := m[b; k] * once[a k c; z])?;
        assert_same(&tensor!(@planar [a b c; z] := τ[a b; k j] * (m[k; i] * t[i j c; z]))?, &above);
        Ok(())
    });
}

#[test]
fn a_planar_network_is_the_same_in_any_order() {
    each(&ALL, 5, |sample, rng, dtype| {
        let [v, p, m] = sample.spaces(rng, 2);
        let tensors = [
            map(rng, dtype, [&v, &m.dual()], [&v]),
            map(rng, dtype, [&v, &p], [&v]),
            map(rng, dtype, [&m, &p], [&p, &m]),
            map(rng, dtype, [&v, &m], [&v]),
        ];
        let text = "@planar T0[y m; l] * T1[l t; r] * T2[m s; t n] * conj(T1[y s; x]) * T3[r n; x]";
        let found = evaluate(text, &tensors, &Options::default())?;
        // The last two enclose legs on the way.
        for order in ["(l, t, y, r)", "(r, t, x, l)", "(m, n, t, s)", "(l, y, r, t)"] {
            assert_same(
                &evaluate(
                    &text.replace("@planar", &format!("@planar order={order}")),
                    &tensors,
                    &Options::default(),
                )?,
                &found,
            );
        }
        if sample.0.braiding() == Bosonic {
            assert_same(&evaluate(&text.replace("@planar", ""), &tensors, &Options::default())?, &found);
        }
        let (a, k) = (&tensors[1], map(rng, dtype, [&m], []));
        let closed = tensor!(@planar [r; q] := conj(a[l s; r]) * a[l s; q])?;
        assert_same(&closed, &a.adjoint()?.compose(a)?);
        let beside = tensor!(@planar [m r; q n] := k[m] * closed[r; q] * conj(k[n]))?;
        assert_same(
            &tensor!(@planar conj(k[m]) * beside[m r; q n] * k[n] * conj(closed[r; q]))?.abs()?,
            &(k.inner(&k)? * k.inner(&k)?)?.abs().and_then(|x| x * closed.inner(&closed)?.abs()?)?,
        );
        Ok(())
    });
}

#[test]
fn a_crossing_may_stand_in_any_term() -> Result<()> {
    let v = Space::new(Fibonacci, [(0, 1), (1, 2)])?;
    let symmetric = Structure::new([&v, &v], [&v, &v])?.random(DType::C128, 0)?;
    let dense = Tensor::random(DType::C128, &[2; 4], 0)?;
    for x in [symmetric, dense] {
        let crossed = x.braid(&[1, 0], &[2, 3], &[0, 1, 2, 3])?;
        let (q, r) = tensor!(@planar q[a b; k], r[k; c d] := qr(τ[a b; i j] * x[i j; c d]))?;
        let pairs = [
            (tensor!(@planar real(τ[a b; i j] * x[i j; a b]))?, crossed.tr()?.real()?),
            (tensor!(@planar [a b; c d] := q[a b; k] * r[k; c d])?, crossed.clone()),
            (
                tensor!(@planar x[a b; k l] * (τ[k l; i j] * x[i j; a b] + x[k l; a b]))?,
                tensor!(@planar x[a b; k l] * (crossed[k l; a b] + x[k l; a b]))?,
            ),
            // The labels that are summed inside a function are its own.
            (
                tensor!(@planar [a b; c d] := τ[a b; i j] * x[i j; c d] * abs(x[i j; i j]))?,
                (&crossed * x.tr()?.abs()?)?,
            ),
        ];
        pairs.into_iter().for_each(|(found, expected)| assert!(size(found - expected) < 1e-12));
    }
    Ok(())
}

#[test]
fn charges_cannot_overflow() -> Result<()> {
    assert!(fault(Space::new(U1, [(i32::MAX, 1)])).contains("is not a sector of U1"));
    let highest = Space::new(U1, [(1 << 21, 1)])?;
    assert!(fault(highest.fuse(&highest)).contains("4194304 is not a sector of U1"));
    Ok(())
}

#[test]
fn a_long_ring_of_anyons() -> Result<()> {
    let v = Space::new(Fibonacci, [(0, 1), (1, 2)])?;
    let m = Structure::new([&v], [&v])?.random(DType::F64, 0)?;
    let ring = Vec::from_iter((0..14).map(|i| format!("T0[i{i}; i{}]", (i + 1) % 14))).join(" * ");
    let power = (1..14).try_fold(m.clone(), |power, _| power.compose(&m))?;
    assert_same(&evaluate(&format!("@planar {ring}"), &[m], &Options::default())?, &power.tr()?);
    Ok(())
}

#[test]
pub fn free_fermions_on_a_ring_feel_their_signs() -> Result<()> {
    let site = Space::new((FermionParity, U1), [([0, 0], 1), ([1, 1], 1)])?;
    let hop = Tensor::from_fn(&[2; 4], |i| -f64::from(i[0] != i[1] && i[0] == i[3] && i[1] == i[2]))?;
    let h = hop.project_symmetric(&Structure::new([&site, &site], [&site, &site])?, 0.0)?;
    let two = Space::new((FermionParity, U1), [([0, 2], 1)])?;
    let ring = |x: &Tensor| tensor!([a b c d; n] := h[a b; i j] * x[i j c d; n] + h[b c; i j] * x[a i j d; n] + h[c d; i j] * x[a b i j; n] + h[d a; i j] * x[j b c i; n]);
    let found =
        Krylov::default().lowest(ring, &Structure::new([&site; 4], [&two])?.random(DType::F64, 0)?, 1)?;
    // The levels are -2, 0, 0 and 2. Hard-core bosons would have -2√2.
    assert!((found.values[0] + 2.0).abs() < 1e-12, "{found:?}");
    Ok(())
}

#[test]
pub fn two_spins_have_a_singlet_and_a_triplet() -> Result<()> {
    let spin = Space::new(SU2, [(1, 1)])?;
    let one = Structure::new([&spin, &spin], [&spin, &spin])?.identity(DType::F64)?;
    let levels = linalg::eigh_vals(tensor!([a b; c d] := one[b a; c d] / 2 - one[a b; c d] / 4)?)?;
    assert_same(&levels.to_dense()?.diagonal()?, &real(&[4], &[-0.75, 0.25, 0.25, 0.25]));
    Ok(())
}

#[test]
fn scalars_targets_and_promotion() {
    on_every_engine(|| {
        let (v, rng) = (Space::new(SU2, [(0, 2), (1, 1)])?, &mut Rng::with_seed(0));
        let (a, b) = (map(rng, DType::F64, [&v, &v], [&v]), map(rng, DType::F32, [&v, &v], [&v]));
        let (mut c, kept, beta) = (a.clone(), a.parameters()?.to_array::<f64>()?, 0.5);
        for _ in 0..2 {
            tensor!(c[i j; k] = beta * c[j i; k] - 2 * b[i j; k])?;
            tensor!(c[i j; k] += a[j i; k])?;
        }
        let step =
            |c: Tensor| ((c.permute(&[1, 0], &[2])? * 0.5)? - (2 * &b)?)? + a.permute(&[1, 0], &[2])?;
        assert_same(&c, &step(step(a.clone())?)?);
        assert_eq!(a.parameters()?.view::<f64>()?, kept);
        let (mut spoiled, zero) = ((&a * f64::NAN)?, 0.0);
        tensor!(spoiled[i j; k] = zero * spoiled[j i; k] + a[i j; k])?;
        assert_same(&spoiled, &a);
        assert_eq!((&b * c128::I)?.dtype(), DType::C64);
        assert_same(&(&a * c128::I)?.imag()?, &a);
        assert_same(&tensor!([i j; k] := antisym(i j; a[i j; k]))?, &(&a - a.permute(&[1, 0], &[2])?)?);
        assert_same(
            &jit(|x: &Tensor| x.permute(&[2], &[0, 1])? / x.norm()?).call(&a)?.norm()?,
            &Tensor::new(1.0)?,
        );
        let fuse = Structure::new([&v, &v], [&v.fuse(&v)?])?.isometry(DType::F64)?;
        assert_same(&fuse.compose(&fuse.adjoint()?)?.compose(&a)?, &a);
        let blocks = a.structure().unwrap().blocks().map(|(sector, _)| (sector, a.block(sector).unwrap()));
        assert_same(&a.structure().unwrap().from_blocks(blocks)?, &a);
        let charge = Space::new(U1, [(1, 1)])?;
        assert_eq!(Structure::new([&charge], [&charge])?.identity(DType::F64)?.scalar()?.item::<f64>()?, 1.0);
        assert_eq!(Structure::new([&charge], [])?.random(DType::F64, 0)?.scalar()?.item::<f64>()?, 0.0);
        Ok(())
    });
}

#[test]
fn what_makes_no_sense_is_refused() -> Result<()> {
    let [v, w, f] = ["U1(0 => 2, 1 => 1)", "U1(0 => 2, 2 => 1)", "Fibonacci(τ => 1)"]
        .map(|text| text.parse::<Space>().unwrap());
    let rng = &mut Rng::with_seed(0);
    let (a, b, t) = (
        map(rng, DType::F64, [&v], [&v]),
        map(rng, DType::F64, [&w], [&w]),
        map(rng, DType::F64, [&f, &f], [&f]),
    );
    let dense = Tensor::random(DType::F64, &[3, 3], 0)?;
    for (outcome, cause) in [
        (
            tensor!([i; j] := a[i; k] * b[k; j]),
            "label `k` must join a space to its dual, but has U1(0 => 2, 1 => 1)' in `a` and U1(0 => 2, 2 => 1) in `b`",
        ),
        (tensor!([i; j] := a[i; j] + a[j; i]), "label `i` has the space"),
        (tensor!([i; j] := a[i; k] * dense[k, j]), "`dense` is dense"),
        (tensor!([i] := a[i; i]), "must join two legs"),
        (tensor!(sum(i j; a[i; j])), "must join two legs"),
        (tensor!([i; j] := exp(a[i; j])), "needs a diagonal"),
        (tensor!([i j; k] := t[i j; k]), "@planar"),
        (tensor!(@planar [j i; k] := t[i j; k]), "no crossing is written"),
        (tensor!(@planar [i j; k] := t[i; j k]), "2 legs before the `;`"),
        (tensor!("@planar [a; b c] := t'[a b; c]"), "2 legs before the `;`"),
        (t.permute(&[1, 0], &[2]), "anyons cannot be permuted"),
        (t.braid(&[1, 0], &[2], &[0, 0, 1]), "the same level"),
        (t.transpose(&[1, 0], &[2]), "would cross"),
        (t.to_dense(), "no dense form"),
        (a.permute(&[0], &[0]), "each of the 2 axes once"),
        (a.reshape(&[9]), "is symmetric"),
        (a.cast(DType::I64), "not i64"),
        (a.compose(&b), "is not the codomain"),
        (a.block(7), "no block"),
        ((dense * 1e-30)?.project_symmetric(a.structure().unwrap(), 1e-8), "does not have the symmetry"),
        (Structure::new([&v], [&w])?.isometry(DType::F64), "fits into"),
    ] {
        let message = fault(outcome);
        assert!(message.contains(cause), "{message}");
    }
    assert!(fault(a.as_slice::<f64>()).contains("to_dense"));
    // These store equally many numbers.
    let executable = program("C[j; i] := A[i; j]", &[("A", &a)])?.load(Engine::Direct)?;
    assert!(fault(executable.run(&[&b])).contains("must be f64[U1(0 => 2, 1 => 1)"));
    Ok(())
}

#[test]
fn the_operations_do_not_grow_with_the_blocks() -> Result<()> {
    let sizes = [2, 8].map(|spins| {
        let v = Space::new(SU2, (0..spins).map(|j| (j, 2))).unwrap();
        let t = Structure::new([&v, &v], [&v, &v]).unwrap().zeros(DType::F64).unwrap();
        let permute = program("C[a c; b d] := T[a b; c d]", &[("T", &t)]).unwrap();
        assert_eq!(operations(&permute), "block_transform");
        (
            t.structure().unwrap().tree_pairs(),
            permute.stablehlo(Target::Portable).unwrap().to_string().lines().count(),
        )
    });
    assert!(sizes[1].0 > 1400 && sizes.iter().all(|(_, lines)| *lines < 40), "{sizes:?}");
    Ok(())
}

#[test]
fn the_order_counts_blocks_and_not_sizes() -> Result<()> {
    // The largest space has the smallest blocks.
    let [fine, coarse] = [Space::new(U1, (0..60).map(|q| (q, 1)))?, Space::new(U1, [(0, 30)])?];
    let rng = &mut Rng::with_seed(0);
    let tensors = [
        map(rng, DType::F64, [&coarse], [&coarse]),
        map(rng, DType::F64, [&coarse], [&coarse]),
        map(rng, DType::F64, [&coarse], [&fine]),
    ];
    let [by_blocks, by_sizes] =
        [tensors.clone(), tensors.map(|own| own.to_dense().unwrap())].map(|[a, b, c]| {
            program("D[i; l] := A[i; j] * B[j; k] * C[k; l]", &[("A", &a), ("B", &b), ("C", &c)])
                .unwrap()
                .cost()
        });
    assert_eq!((&by_blocks.paths[0][0][..], &by_sizes.paths[0][0][..]), (&[1, 2][..], &[0, 1][..]));
    assert_eq!(by_blocks.multiply_adds(), 1800.0);
    Ok(())
}
