//! Memory limits, and exponents carried apart.

use tensorhlo::{AsOperand, DType, Engine, Error, Target, Tensor, c128, jit, tensor};

use crate::random_programs::Generator;
use crate::snapshot;
use crate::support::{
    assert_close, execute, options, program, program_with, property, run, typed, values, whole,
};

/// An einsum string on a random graph with some labels on three tensors, and its operands.
pub fn network(rng: &mut fastrand::Rng, dtype: DType) -> (String, Vec<(String, Tensor)>) {
    let (mut tensors, mut output) = (vec![Vec::new(); rng.usize(4..8)], String::new());
    for label in ('a'..='z').take(tensors.len() + rng.usize(2..5)) {
        let (extent, holders) = ([2, 2, 3, 4][rng.usize(..4)], [1, 2, 2, 2, 2, 2, 2, 3][rng.usize(..8)]);
        rng.choose_multiple(0..tensors.len(), holders)
            .into_iter()
            .for_each(|tensor| tensors[tensor].push((label, extent)));
        output.extend((holders == 1).then_some(label));
    }
    let (terms, shapes): (Vec<String>, Vec<Vec<usize>>) =
        tensors.into_iter().map(|axes| axes.into_iter().unzip()).unzip();
    let operands =
        shapes.iter().enumerate().map(|(i, shape)| (i.to_string(), whole(rng, dtype, shape))).collect();
    (format!("{}->{output}", terms.join(",")), operands)
}

/// Runs under limits from just below the need down to one that is refused or takes many slices.
/// Returns the most slices.
fn under_limits(
    source: &str,
    operands: &[(&str, &dyn AsOperand)],
    expected: &[c128],
    engines: &[Engine],
) -> f64 {
    let (mut limit, mut slices) = (program(source, operands).unwrap().cost().peak_bytes as u64, 1.0);
    while limit > 0 && slices < 40.0 {
        limit = limit * 2 / 3;
        let sliced = match program_with(source, operands, &options(|o| o.memory_limit = Some(limit))) {
            Err(Error::Memory(_)) => break,
            other => other.unwrap(),
        };
        assert!(sliced.cost().peak_bytes <= limit as f64);
        for engine in engines {
            assert_eq!(
                values(&execute(&sliced, operands, *engine)[0]),
                expected,
                "{engine:?}: {source}\n{sliced}"
            );
        }
        (limit, slices) = (sliced.cost().peak_bytes as u64, sliced.cost().slices);
    }
    slices
}

pub fn sliced_networks(cases: u32, engines: &[Engine]) {
    let sliced = std::cell::Cell::new(0);
    property(cases, |rng| {
        let dtype = [DType::F64, DType::C128, DType::I64][rng.usize(..3)];
        let (source, tensors) = network(rng, dtype);
        let operands: Vec<(&str, &dyn AsOperand)> =
            tensors.iter().map(|(name, tensor)| (name.as_str(), tensor as _)).collect();
        let slices =
            under_limits(&source, &operands, &values(&run(&source, &operands, Engine::Direct)), engines);
        sliced.set(sliced.get() + u32::from(slices > 1.0));
    });
    assert!(sliced.get() > cases / 4, "only {} were sliced", sliced.get());
}

#[test]
fn sliced_networks_keep_their_value() {
    sliced_networks(200, &[Engine::Interpreter, Engine::Direct]);
}

#[test]
fn sliced_networks_keep_their_value_through_pjrt() {
    sliced_networks(20, &[Engine::Pjrt(Target::Cpu), Engine::Pjrt(Target::Portable)]);
}

#[test]
fn sliced_expressions_keep_their_value() {
    let sliced = std::cell::Cell::new(0);
    property(300, |rng| {
        let mut generator = Generator::new(rng, &[DType::F32, DType::F64, DType::C128]);
        let (source, expected) = generator.statement();
        let slices =
            under_limits(&source, &generator.operands(), &expected, &[Engine::Interpreter, Engine::Direct]);
        sliced.set(sliced.get() + u32::from(slices > 1.0));
    });
    assert!(sliced.get() > 100, "only {} were sliced", sliced.get());
}

#[test]
fn a_block_with_functions_and_shared_values_is_sliced() {
    let mut rng = fastrand::Rng::with_seed(4);
    let [b, e] = [&[6, 8, 3][..], &[8]].map(|shape| whole(&mut rng, DType::F64, shape));
    let source = "g[i,a,j,b] := B[i,a,q]*B[j,b,q]
                  t[i,a,j,b] := abs(g[i,a,j,b]) * outersum(e[a] - 2e[b])
                  r[j] := t[i,a,j,b] * (2g[i,a,j,b] - g[i,b,j,a])";
    let operands: [(_, &dyn AsOperand); 2] = [("B", &b), ("e", &e)];
    assert!(
        under_limits(source, &operands, &values(&run(source, &operands, Engine::Interpreter)), &Engine::ALL)
            >= 36.0
    );
}

#[test]
fn a_clique_is_sliced_at_no_extra_cost() {
    let operands = (0..6).map(|i| format!("{i}=f64[600,600] ")).collect::<String>();
    let build = |limit| typed("ab,ac,ad,bc,bd,cd->", &operands, &options(|o| o.memory_limit = limit));
    let (whole, sliced) = (build(None).unwrap().cost(), build(Some(256 << 20)).unwrap());
    assert!(whole.peak_bytes > 1e9 && sliced.cost().multiply_adds() < 1.001 * whole.multiply_adds());
    snapshot!("sliced_ir", sliced.to_string());
    snapshot!("sliced_portable", sliced.stablehlo(Target::Portable).unwrap().to_string());
}

#[test]
fn a_refusal_names_a_limit_that_is_enough() {
    let refused = std::cell::Cell::new(0);
    property(30, |rng| {
        let (source, tensors) = network(rng, DType::F64);
        let operands: Vec<(&str, &dyn AsOperand)> =
            tensors.iter().map(|(name, tensor)| (name.as_str(), tensor as _)).collect();
        let build = |limit| program_with(&source, &operands, &options(|o| o.memory_limit = Some(limit)));
        let Err(error) = build(10).map_err(|error| error.to_string()) else { return };
        let size = error.strip_prefix("even in slices the program needs ").expect(&error);
        let size = size.strip_suffix(" B for its intermediates, but may take 10 B").expect(&error);
        build(size.parse().unwrap()).unwrap();
        refused.set(refused.get() + 1);
    });
    assert!(refused.get() > 15);
}

#[test]
fn operands_and_results_may_be_far_larger_than_the_limit() {
    let mut rng = fastrand::Rng::with_seed(7);
    let [t, m] = [&[4, 4, 4, 4][..], &[4, 4]].map(|shape| whole(&mut rng, DType::F64, shape));
    let source = "r[a,b,c,d] := T[i,j,k,d] * M[i,a] * M[j,b] * M[k,c]";
    let operands: [(_, &dyn AsOperand); 2] = [("T", &t), ("M", &m)];
    let sliced = program_with(source, &operands, &options(|o| o.memory_limit = Some(200))).unwrap();
    let expected = values(&run(source, &operands, Engine::Interpreter));
    for engine in Engine::ALL {
        assert_eq!(values(&execute(&sliced, &operands, engine)[0]), expected, "{engine:?}\n{sliced}");
    }
}

#[test]
fn results_that_share_intermediates_share_their_loops() {
    // The clique and three of its derivatives, as reverse mode computes them.
    let source = "x[a,b,c] := sum(d; A[a,d] * B[b,d] * C[c,d])
                  y[a,b,c] := D[a,b] * E[a,c] * F[b,c]
                  v[] := sum(a b c; x[a,b,c] * y[a,b,c])
                  z[a,b,d] := y[a,b,c] * C[c,d]
                  dA[a,d] := sum(b; z[a,b,d] * B[b,d])
                  dB[b,d] := sum(a; z[a,b,d] * A[a,d])
                  dD[a,b] := sum(c; x[a,b,c] * E[a,c] * F[b,c])
                  return v, dA, dB, dD";
    let operands = "ABCDEF".chars().map(|name| format!("{name}=f64[600,600] ")).collect::<String>();
    let cost = |limit| typed(source, &operands, &options(|o| o.memory_limit = limit)).unwrap().cost();
    assert!(cost(Some(64 << 20)).multiply_adds() < 1.01 * cost(None).multiply_adds());
}

#[test]
fn the_order_is_chosen_for_the_limit() {
    // A periodic grid of 5 by 5 tensors.
    let label = |x: u32, y: u32, way: u32| char::from_u32(0x4e00 + 2 * (x % 5 * 5 + y % 5) + way).unwrap();
    let site =
        |x, y| String::from_iter([label(x, y, 0), label(x, y, 1), label(x + 1, y, 0), label(x, y + 1, 1)]);
    let source = Vec::from_iter((0..25).map(|i| site(i / 5, i % 5))).join(",") + "->";
    let operands = (0..25).map(|i| format!("{i}=f64[4,4,4,4] ")).collect::<String>();
    let cost = |path: Option<&Vec<_>>, limit| {
        let options =
            options(|o| (o.path, o.memory_limit, o.search_seconds) = (path.cloned(), limit, Some(0.02)));
        typed(&source, &operands, &options).unwrap().cost()
    };
    let (cheapest, limit) = (cost(None, None).paths.remove(0), Some(64 << 10));
    assert!(cost(None, limit).multiply_adds() < cost(Some(&cheapest), limit).multiply_adds());
}

#[test]
fn jit_takes_a_limit() {
    let m = whole(&mut fastrand::Rng::with_seed(5), DType::F64, &[12, 12]);
    let clique =
        |m: &Tensor| tensor!(sum(a b c d; m[a, b] * m[a, c] * m[a, d] * m[b, c] * m[b, d] * m[c, d]));
    let sliced = jit(clique).memory_limit(8000);
    assert!(sliced.program(&m).unwrap().cost().slices > 1.0);
    assert_eq!(values(&sliced.call(&m).unwrap()), values(&clique(&m).unwrap()));
}

#[test]
fn split_exponents_multiply_back_to_the_value() {
    property(150, |rng| {
        let mut generator = Generator::new(rng, &[DType::I64, DType::F64, DType::C128]);
        let (source, expected) = generator.statement();
        let split =
            program_with(&source, &generator.operands(), &options(|o| o.split_exponent = true)).unwrap();
        let [mantissa, exponent] = &execute(&split, &generator.operands(), Engine::Direct)[..] else {
            panic!()
        };
        let scale = 10f64.powf(exponent.item().unwrap());
        // The data is whole numbers of size 1 or so, whose sums may cancel.
        assert!(
            values(mantissa)
                .iter()
                .zip(expected)
                .all(|(m, x)| (m * scale - x).norm() <= 1e-11 * scale.max(1.0)),
            "{source}"
        );
    });
}

#[test]
fn exponents_are_carried_through_slices() {
    let m = whole(&mut fastrand::Rng::with_seed(6), DType::F64, &[8, 8]);
    let source = "r[a] := sum(b c d; M[a,b]*M[a,c]*M[a,d]*M[b,c]*M[b,d]*M[c,d])";
    let expected = values(&run(source, &[("M", &m)], Engine::Interpreter));
    for (factor, engine) in
        [1e200f64, 1e-200].into_iter().flat_map(|factor| Engine::ALL.map(|engine| (factor, engine)))
    {
        let operands: [(_, &dyn AsOperand); 1] = [("M", &(&m * factor).unwrap())];
        let split = program_with(
            source,
            &operands,
            &options(|o| (o.split_exponent, o.memory_limit) = (true, Some(800))),
        )
        .unwrap();
        assert!(split.cost().slices > 8.0);
        let [mantissa, exponent] = &execute(&split, &operands, engine)[..] else { panic!() };
        let scale = 10f64.powf(exponent.item::<f64>().unwrap() - 6.0 * factor.log10());
        assert_close(&values(&(mantissa * scale).unwrap()), &expected, 1e-11);
    }
}
