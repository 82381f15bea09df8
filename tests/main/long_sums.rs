//! Sums of more terms than their type has digits for.

use tensorhlo::{AsOperand, DType, Engine, Target, Tensor, c64, c128};

use crate::support::{assert_close, engines, execute, filled, options, or_device, program_with, run, values};

const HALVES: [DType; 2] = [DType::F16, DType::BF16];

/// What rounding can do within one box of the kernels, where each lane adds about 2,000 equal terms in `f32`.
const WITHIN_A_BOX: f64 = 3e-5;

fn tenths(dtype: DType, shape: &[usize]) -> Tensor {
    let len = shape.iter().product();
    match dtype {
        DType::C64 => Tensor::from_slice(shape, &vec![c64::new(0.1, 0.0); len]).unwrap(),
        _ => Tensor::from_slice(shape, &vec![0.1f32; len]).unwrap(),
    }
}

/// Every element of `x` must be `expected`.
#[track_caller]
fn assert_all_near(x: &Tensor, expected: f64, tolerance: f64) {
    let found = values(x);
    assert!(!found.is_empty());
    assert_close(&found, &vec![expected.into(); found.len()], tolerance);
}

#[test]
pub fn a_long_dot_product_on_the_portable_target() {
    let x = tenths(DType::F32, &[30_000_000]);
    assert_all_near(&run("x[i]*x[i]", &[("x", &x)], or_device(Engine::Pjrt(Target::Portable))), 3e5, 1e-6);
}

#[test]
pub fn long_sums_of_every_form_on_the_portable_target() {
    const TERMS: usize = 1_000_003;
    let forms: [(&str, &[&[usize]], f64); 6] = [
        ("k->", &[&[TERMS]], 0.1),
        ("kii->i", &[&[TERMS, 2, 2]], 0.1),
        ("ik,k->i", &[&[3, TERMS], &[TERMS]], 0.01),
        ("k,ki->i", &[&[TERMS], &[TERMS, 3]], 0.01),
        ("kn,kn->n", &[&[TERMS, 2], &[TERMS, 2]], 0.01),
        ("ki,kj->ij", &[&[TERMS, 2], &[TERMS, 3]], 0.01),
    ];
    for dtype in [DType::F32, DType::C64] {
        for (source, shapes, term) in forms {
            let tensors = Vec::from_iter(shapes.iter().map(|shape| tenths(dtype, shape)));
            let operands =
                Vec::from_iter(["0", "1"].into_iter().zip(tensors.iter().map(|x| x as &dyn AsOperand)));
            let sum = run(source, &operands, or_device(Engine::Pjrt(Target::Portable)));
            assert_all_near(&sum, term * TERMS as f64, 1e-6);
        }
    }
}

#[test]
fn a_long_sum_over_a_symmetric_tensor() {
    let ty = "f32[U1(0=>900,1=>500); U1(0=>900,1=>500)]".parse().unwrap();
    let tensorhlo::OperandType::Symmetric(dtype, structure) = ty else { panic!("{ty}") };
    let len = structure.parameters();
    let x = structure.with_parameters(tenths(dtype, &[len])).unwrap();
    for engine in [Engine::Direct, Engine::Pjrt(Target::Portable)] {
        assert_all_near(
            &run("s = conj(x[i;j])*x[i;j]", &[("x", &x)], engine),
            0.01 * len as f64,
            WITHIN_A_BOX,
        );
    }
}

#[test]
fn a_large_matrix_product_stays_one_operation() {
    for dtype in ["f32", "f16", "bf16"] {
        let operands = format!("0={dtype}[64,9000000] 1={dtype}[9000000,64]");
        let program = crate::support::typed("ik,kj->ij", &operands, &Default::default()).unwrap();
        let module = program.stablehlo(Target::Portable).unwrap().to_string();
        let product =
            format!("(tensor<64x9000000x{dtype}>, tensor<9000000x64x{dtype}>) -> tensor<64x64xf32>");
        assert!(module.contains("dot_general %arg0, %arg1") && module.contains(&product), "{module}");
    }
}

/// On one thread, since more of them would share the terms.
#[test]
fn long_sums_in_the_kernels() {
    let folder = tempfile::tempdir().unwrap();
    let (input, output) = (folder.path().join("in.npz"), folder.path().join("out.npz"));
    let (wide, narrow) = (tenths(DType::F32, &[100_003, 64]), tenths(DType::F32, &[1_000_003, 4]));
    tensorhlo::write_npz(&input, [("W", &wide), ("N", &narrow)]).unwrap();
    let source = "s[i] := 2*sum(k; W[k,i]); G[i,j] := N[k,i]*N[k,j]; d = W[k,i]*W[k,i]; return s, G, d";
    let mut command = crate::support::code_hlo(&["run", source]);
    command.arg(&input).arg("-o").arg(&output).env("RAYON_NUM_THREADS", "1").assert().success();
    let mut results = tensorhlo::NumpyFile::open_npz(&output).unwrap();
    for (name, expected) in [("s", 20_000.6), ("G", 10_000.03), ("d", 64_001.92)] {
        assert_all_near(&results.read(name).unwrap(), expected, 1e-5);
    }
}

/// The first result of a program that must be cut into at least `slices`.
fn sliced(source: &str, x: &Tensor, limit: u64, slices: f64, engine: Engine) -> Tensor {
    let program = program_with(source, &[("x", x)], &options(|o| o.memory_limit = Some(limit))).unwrap();
    assert!(program.cost().slices >= slices && program.cost().peak_bytes <= limit as f64, "{program}");
    execute(&program, &[("x", x)], engine).remove(0)
}

#[test]
pub fn slices_add_up_in_more_than_half_precision() {
    for engine in engines() {
        for (dtype, rounded) in [(DType::F16, 10008.0), (DType::BF16, 9984.0)] {
            let sum = sliced("s = sum(i; sqrt(x[i]))", &filled(dtype, &[10_007], 1.0), 10 << 10, 1e4, engine);
            assert_eq!((sum.dtype(), values(&sum)), (dtype, vec![rounded.into()]), "{engine:?}");
        }
        // No `f16` holds the sum under this root.
        let root =
            sliced("s = sqrt(sum(i; abs(x[i])))", &filled(DType::F16, &[1024], 1024.0), 256, 8.0, engine);
        assert_eq!(values(&root), [1024.0.into()]);
    }
}

#[test]
fn tensors_in_half_precision_may_be_larger_than_the_limit() {
    let limited = options(|o| o.memory_limit = Some(4 << 10));
    let slices = |dtype: &str| {
        let operands = format!("A={dtype}[256,1021] B={dtype}[1021,256]");
        crate::support::typed("C[i,j] := abs(A[i,k])*abs(B[k,j])", &operands, &limited).unwrap().cost().slices
    };
    assert!(slices("f16") <= 4.0 * slices("f32"), "{}", slices("f16"));
    let thrice = "r[a,b,c,d] := T[i,j,k,d]*M[i,a]*M[j,b]*M[k,c]";
    let program = crate::support::typed(thrice, "T=f16[48,48,48,48] M=f16[48,48]", &limited).unwrap();
    assert!(program.cost().peak_bytes <= 4096.0);
}

#[test]
fn many_slices_add_up_in_double_precision() {
    for engine in engines() {
        let sum = sliced("s = sum(i; abs(x[i]))", &tenths(DType::F32, &[10_007]), 10 << 10, 1e4, engine);
        assert_all_near(&sum, 1000.7, 2e-7);
    }
}

#[test]
fn a_sliced_gradient_adds_up_in_more_than_half_precision() {
    let (x, a) = (filled(DType::F16, &[4099], 1.0), filled(DType::F16, &[2], 1.0));
    let operands: [(_, &dyn AsOperand); 2] = [("x", &x), ("a", &a)];
    let options = options(|o| (o.grad, o.memory_limit) = (Some(vec!["a".into()]), Some(2 << 10)));
    let program = program_with("s = sum(i j; abs(a[j]*x[i]))", &operands, &options).unwrap();
    assert!(program.cost().slices > 4000.0);
    let gradient = execute(&program, &operands, or_device(Engine::Direct)).remove(1);
    assert_eq!(values(&gradient), [c128::from(4100.0); 2]);
}

#[test]
pub fn a_chain_of_terms_in_half_precision_is_rounded_once() {
    // Each 1 by itself is lost beside 4096.
    let terms = Vec::from_iter((0..32).map(|k| format!(" + ones{k}[i]")));
    let source = format!("s[i] := big[i]{}", terms.concat());
    for dtype in HALVES {
        let (big, ones) = (filled(dtype, &[2], 4096.0), filled(dtype, &[2], 1.0));
        let names = Vec::from_iter((0..32).map(|k| format!("ones{k}")));
        let mut operands = Vec::from_iter(names.iter().map(|name| (name.as_str(), &ones as &dyn AsOperand)));
        operands.push(("big", &big));
        for engine in engines() {
            assert_eq!(values(&run(&source, &operands, engine)), [c128::from(4128.0); 2], "{engine:?}");
        }
    }
}

#[test]
fn the_norm_of_a_long_vector_in_half_precision() {
    let x = filled(DType::F16, &[90_000], 1.0);
    for engine in engines() {
        assert_eq!(values(&engine.scope(|| x.norm()).unwrap()), [300.0.into()], "{engine:?}");
    }
}
