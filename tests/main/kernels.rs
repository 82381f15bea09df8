//! The CPU kernels on shapes large enough for tiles, remainders and threads, against XLA's own operations.

use fastrand::Rng;
use tensorhlo::{AsOperand, DType, Engine, Target, Tensor, einsum, jit, tensor};

use crate::support::{
    execute, filled, on_every_engine, options, program_with, property, real, run, values, whole,
};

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
        assert_ne!((std::hint::black_box(f64::MIN_POSITIVE) / 2.0).to_bits(), 0);
    }

    fn tiny_factor() -> f64 {
        0.5
    }
}

/// Large enough for the copy that bypasses the caches.
#[test]
fn scaling_in_place_by_one_changes_nothing() {
    let ramp = |i: &[usize]| i[0] as f64;
    let mut c = Tensor::from_fn(&[2_200_000], ramp).unwrap();
    for (beta, total) in [(1.0, 1.0), (2.0, 2.0), (1.0, 2.0)] {
        tensor!(c[i] = beta * c[i]).unwrap();
        assert!(c.as_slice::<f64>().unwrap().iter().enumerate().all(|(i, x)| *x == total * i as f64));
    }
}

/// Gates, one after another, on a tensor that is too large for the cache: some open new labels, some close old ones,
/// and some only scale. Small whole numbers keep every order of summation exact.
#[test]
fn chains_of_steps_and_their_gradients() {
    property(25, |rng| {
        let (longest, mut room) = ([2, 3, 7, 40][rng.usize(..4)], rng.usize(10_000..200_000));
        let mut extents = Vec::new();
        while room > 1 {
            extents.push(rng.usize(2..=longest).min(room));
            room /= extents[extents.len() - 1];
        }
        let (mut open, dtype) = (Vec::from_iter(0..extents.len()), [DType::F64, DType::C128][rng.usize(..2)]);
        let (mut factors, mut summed) = (vec![open.clone()], Vec::new());
        for _ in 0..rng.usize(2..=5) {
            rng.shuffle(&mut open);
            let mut gate = Vec::from_iter(open.iter().copied().take(rng.usize(1..=2)));
            if rng.u8(..4) > 0 && open.len() > 2 {
                summed.push(open.remove(0));
                if rng.u8(..4) > 0 {
                    extents.push(extents[gate[0]].min(6));
                    open.push(extents.len() - 1);
                    gate.push(extents.len() - 1);
                }
            }
            factors.push(gate);
        }
        summed.extend(open.split_off(if rng.u8(..4) == 0 { rng.usize(..2) } else { open.len() }));
        let names =
            |labels: &[usize], between| Vec::from_iter(labels.iter().map(|l| format!("i{l}"))).join(between);
        let tensors = Vec::from_iter(factors.iter().chain([&open]).enumerate().map(|(i, labels)| {
            let shape = Vec::from_iter(labels.iter().map(|label| extents[*label]));
            (format!("T{i}"), names(labels, ","), whole(rng, dtype, &shape))
        }));
        let [product @ .., (result, labels, _)] = &tensors[..] else { unreachable!() };
        let product =
            Vec::from_iter(product.iter().map(|(name, labels, _)| format!("{name}[{labels}]"))).join(" * ");
        let source = format!(
            "{result}[{labels}] {} sum({}; {product})",
            [":=", "+="][rng.usize(..2)],
            names(&summed, " ")
        );
        let used = &tensors[..tensors.len() - usize::from(source.contains(":="))];
        let operands = Vec::from_iter(used.iter().map(|(name, _, x)| (&name[..], x as &dyn AsOperand)));
        let grad = rng.bool().then(Vec::new);
        let program = program_with(&source, &operands, &options(|options| options.grad = grad)).unwrap();
        let [ours, xla] = [Engine::Direct, Engine::Pjrt(Target::Portable)]
            .map(|engine| Vec::from_iter(execute(&program, &operands, engine).iter().map(values)));
        assert!(ours == xla, "{source} with {extents:?}");
    });
}

#[test]
fn arrays_in_any_axis_order_give_the_results_of_row_major_ones() {
    let compiled = jit(|x: &Tensor, y: &Tensor| tensor!([i, l] := x[i, j, k] * y[k, l, j]));
    property(40, |rng| {
        let [x, y] = [[5, 3, 4], [4, 1, 3]].map(|shape| whole(rng, DType::F64, &shape));
        let [a, b] = [&x, &y].map(|tensor| {
            let mut order = [0, 1, 2];
            rng.shuffle(&mut order);
            let stored =
                tensor.view::<f64>().unwrap().permuted_axes(&order[..]).as_standard_layout().into_owned();
            stored
                .permuted_axes(&[0, 1, 2].map(|axis| order.iter().position(|own| *own == axis).unwrap())[..])
        });
        let expected =
            values(&Engine::Interpreter.scope(|| tensor!([i, l] := x[i, j, k] * y[k, l, j])).unwrap());
        on_every_engine(|| {
            let mut sum = Tensor::zeros(DType::F64, &[5, 1])?;
            tensor!(sum[i, l] += a[i, j, k] * b[k, l, j])?;
            for result in [sum, compiled.call((&a, &b))?, einsum("ijk,klj->il", &[&a, &b])?] {
                assert_eq!(values(&result), expected);
            }
            let [mut updated, mut replaced, mut reflected] = [(); 3].map(|()| a.clone());
            tensor!(updated[i, j, k] += 2 * x[i, j, k])?;
            tensor!(replaced[i, j, k] = 3 * a[i, j, k])?;
            let flip = Tensor::identity(DType::F64, 3)?;
            tensor!(reflected[i, j, k] = 3 * reflected[i, m, k] * flip[m, j])?;
            for result in [updated, replaced, reflected] {
                assert_eq!((result.strides(), &result), (a.strides(), &(&a * 3.0)));
            }
            assert_eq!(values(&jit(|x: &Tensor| x.reshape(&[60])).call(&a)?), values(&x));
            assert_eq!(values(&run("[i,j,k] := A[i,j,k]", &[("A", &a)], Engine::Direct)), values(&x));
            Ok(())
        });
    });
}

#[test]
fn a_large_step_may_feed_an_empty_one() {
    let (a, b) = (filled(DType::F64, &[64, 500, 5], 1.0), filled(DType::F64, &[5, 0], 1.0));
    let result = tensor! { t[i, j] := a[z, i, j] * a[z, i, j]; u[i, e] := t[i, j] * b[j, e] }.unwrap();
    assert_eq!(result.shape(), [500, 0]);
}

#[test]
fn writing_a_slice_leaves_the_rest_where_it_lies() {
    let (mut x, row) = (filled(DType::F64, &[3, 2], 1.0), real(&[2], &[2.0, 3.0]));
    let before = x.as_slice::<f64>().unwrap().as_ptr();
    tensor!(x.slice_mut(tensorhlo::ndarray::s![1, ..]).unwrap()[i] += row[i]).unwrap();
    let after = x.as_slice::<f64>().unwrap();
    assert_eq!((after.as_ptr(), after), (before, &[1.0, 1.0, 3.0, 4.0, 1.0, 1.0][..]));
}
