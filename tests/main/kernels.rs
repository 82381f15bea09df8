//! The CPU kernels on shapes large enough for tiles, remainders and threads, against XLA's own operations.

use fastrand::Rng;
use tensorhlo::{AsOperand, DType, Engine, Target, Tensor, tensor};

use crate::support::{filled, property, real, run, values, whole};

const DTYPES: [DType; 8] =
    [DType::F64, DType::F64, DType::C128, DType::C128, DType::F32, DType::C64, DType::I32, DType::I64];

/// `R = β·R + α·(product)`, where each label is on the tensors that one of `patterns` names.
fn compare(rng: &mut Rng, patterns: &[&str], work: usize) {
    let (mut axes, mut room) = ([Vec::new(), Vec::new(), Vec::new()], rng.usize(work / 100..work));
    let mut summed = Vec::new();
    let longest = [2, 5, 20, 70, 300][rng.usize(..5)];
    for label in 0..rng.usize(2..=if longest < 6 { 18 } else { 7 }) {
        let (extent, pattern) = (
            rng.usize(1..=longest).max(rng.usize(1..=longest)).min(room.max(1)),
            patterns[rng.usize(..patterns.len())],
        );
        room /= extent;
        pattern
            .chars()
            .for_each(|tensor| axes["RAB".find(tensor).unwrap()].push((format!("i{label}"), extent)));
        summed.extend((!pattern.contains('R')).then(|| format!("i{label}")));
    }
    let dtype = DTYPES[rng.usize(..DTYPES.len())];
    let [(r, r_text), (a, a_text), (b, b_text)] = [0, 1, 2].map(|i| {
        rng.shuffle(&mut axes[i]);
        let (labels, shape): (Vec<String>, Vec<usize>) = axes[i].iter().cloned().unzip();
        let text = format!("{}[{}]", ["R", "A", "B"][i], labels.join(","));
        (whole(rng, dtype, &shape), if i > 0 && rng.bool() { format!("conj({text})") } else { text })
    });
    let product = if patterns.concat().contains('B') { format!("{a_text} * {b_text}") } else { a_text };
    let (assign, scale) = ([":=", ":=", "+="][rng.usize(..3)], ["", "", "2 * ", "α * "][rng.usize(..4)]);
    let source = format!("{r_text} {assign} {scale}sum({}; {product})", summed.join(" "));
    let operands: [(_, &dyn AsOperand); 4] = [("R", &r), ("A", &a), ("B", &b), ("α", &-3)];
    let [ours, xla] = [Engine::Direct, Engine::Pjrt(Target::Portable)]
        .map(|engine| values(&run(&source, &operands, engine)));
    assert!(ours == xla, "{source} with R={} A={} B={}", r.ty(), a.ty(), b.ty());
}

#[test]
fn contractions() {
    property(120, |rng| compare(rng, &["RA", "RB", "AB"], 6_000_000));
}

#[test]
fn batched_contractions() {
    property(80, |rng| compare(rng, &["RA", "RB", "AB", "RAB"], 2_000_000));
}

#[test]
fn permutations() {
    property(80, |rng| compare(rng, &["RA"], 600_000));
}

#[test]
fn sums_over_axes() {
    property(40, |rng| compare(rng, &["RA", "A"], 600_000));
}

#[test]
fn a_long_sum_in_single_precision_loses_nothing() {
    let ones = filled(DType::F32, &[(1 << 24) + 4096], 1.0);
    assert_eq!(tensor!(sum(k; ones[k])).unwrap().item::<f64>().unwrap(), 16_781_312.0);
}

#[test]
fn half_precision_is_summed_in_single() {
    for (dtype, engine) in
        [DType::F16, DType::BF16].into_iter().flat_map(|dtype| Engine::ALL.map(|e| (dtype, e)))
    {
        let ones = filled(dtype, &[2, 8192], 1.0);
        let result = engine.scope(|| tensor!([i, j] := 0.5 * ones[i, k] * ones[j, k])).unwrap();
        assert_eq!((result.dtype(), values(&result)), (dtype, vec![4096.0.into(); 4]));
    }
}

#[test]
fn subnormals_survive_on_every_thread_and_the_mode_does_not_leak() {
    let (large, tiny) = (filled(DType::F64, &[256, 256], 1e-160), real(&[1], &[1e-320]));
    for engine in [Engine::Pjrt(Target::Cpu), Engine::Direct] {
        let product = engine.scope(|| tensor!([i, j] := large[i, k] * large[k, j])).unwrap();
        assert!(product.as_slice::<f64>().unwrap().iter().all(|x| (x / 256e-320 - 1.0).abs() < 1e-3));
        let sum: Tensor = engine.scope(|| tensor!([i] := 2 * tiny[i] + tiny[i] / tiny_factor())).unwrap();
        assert_eq!(sum.as_slice::<f64>().unwrap(), [4.0 * 1e-320]);
        let halves = || std::hint::black_box(f64::MIN_POSITIVE) / 2.0;
        assert!(halves() > 0.0 && rayon::broadcast(|_| halves()).iter().all(|x| *x > 0.0));
    }

    fn tiny_factor() -> f64 {
        0.5
    }
}
