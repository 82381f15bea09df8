//! Plain numbers keep double precision until they meet a tensor, whether they are written out, named or passed in.

use tensorhlo::symmetry::{Space, Structure, U1};
use tensorhlo::{AsOperand, DType, Notation, Options, Result, Tensor, c128, gradient, jit, tensor};

use crate::support::*;

const A: f64 = 76.0267632;
const B: f64 = 76.0267656;

/// Every engine must give `expected`, in `dtype` and to its precision.
#[track_caller]
fn check_rounded(source: &str, operands: &Operands, dtype: DType, expected: f64) {
    let tolerance = match dtype {
        DType::F64 | DType::C128 => 1e-15,
        DType::F32 | DType::C64 => 2e-7,
        _ => 1e-2,
    };
    for engine in engines() {
        let result = run(source, operands, engine);
        assert_eq!(result.dtype(), dtype, "{source}");
        assert_close(&values(&result), &[expected.into()], tolerance);
    }
}

#[test]
fn a_named_whole_number_does_not_wrap_around() {
    let (x, half) = (real(&[1], &[1.0]), filled(DType::BF16, &[1], 1.0));
    let (whole, single) = (filled(DType::I64, &[1], 1.0), filled(DType::F32, &[1], 1.0));
    for source in [
        "NA = 6*10^23; y[i] := NA*x[i]",
        "y[i] := 6*10^23*x[i]",
        "k = 10^12; NA = 6*k; NA = NA*10^11; y[i] := NA*x[i]",
    ] {
        check_rounded(source, &[("x", &x)], DType::F64, 6e23);
        check_rounded(source, &[("x", &single)], DType::F32, 6e23);
        check_rounded(source, &[("x", &whole)], DType::F64, 6e23);
    }
    check_rounded("NA = 6*10^23", &[], DType::F64, 6e23);
    let source = "NA = 5*n^23; NA += n^23; y[i] := NA*x[i]";
    check_rounded(source, &[("x", &x), ("n", &10)], DType::F64, 6e23);
    check_rounded(source, &[("x", &half), ("n", &10)], DType::BF16, 6e23);
    check_rounded("NA = 6*n^23; s = NA/2", &[("n", &10)], DType::F64, 3e23);
}

#[test]
fn a_formula_of_integer_scalars_meets_a_float_without_wrapping() -> Result<()> {
    let x = real(&[1], &[1.0]);
    let source = "m = n*n*n; y[i] := m*x[i]";
    for dtype in [DType::I64, DType::I32] {
        check_rounded(source, &[("x", &x), ("n", &filled(dtype, &[], 1e7))], DType::F64, 1e21);
    }
    let n = 10_000_000_i64;
    assert_close(&values(&tensor!(m = n * n * n; [i] := m * x[i])?), &[1e21.into()], 1e-15);
    let short = 10_000_000_i32;
    assert_close(&values(&tensor!(m = short * short * short; [i] := m * x[i])?), &[1e21.into()], 1e-15);

    // Among integers it wraps, and what has not wrapped keeps its last digit.
    let (scalar, whole) = (filled(DType::I64, &[], 1e7), filled(DType::I64, &[1], 1.0));
    let wrapped = tensor!(m = scalar * scalar * scalar; [i] := m * whole[i])?;
    assert_eq!(wrapped.as_slice::<i64>()?, [n.wrapping_pow(3)]);
    let large = filled(DType::I64, &[], 2f64.powi(30));
    check_rounded("m = (n + 1)*(n - 1) - n*n; y[i] := m*x[i]", &[("x", &x), ("n", &large)], DType::F64, -1.0);
    Ok(())
}

#[test]
fn whole_numbers_that_fit_stay_exact() -> Result<()> {
    let x = filled(DType::I64, &[1], 1.0);
    assert_eq!(tensor!(n = 2^63 - 1; [i] := n * x[i])?.as_slice::<i64>()?, [i64::MAX]);
    let short = filled(DType::I32, &[1], 1.0);
    assert!(fault(tensor!(n = 3_000_000_000; [i] := n * short[i])).contains("does not fit in i32"));
    Ok(())
}

#[test]
fn a_difference_of_numbers_keeps_its_digits() {
    let sources = [
        "dE = a - b; y[i] := dE*x[i]",
        "y[i] := (a - b)*x[i]",
        "dE = a; dE -= b; y[i] := x[i]*dE",
        "y[i] := outersum(a - b + 0*x[i])",
        "s = a - b + 0*x[i]*x[i]",
    ];
    for dtype in [DType::F32, DType::C64, DType::BF16] {
        let x = filled(dtype, &[1], 1.0);
        for source in sources {
            check_rounded(source, &[("x", &x), ("a", &A), ("b", &B)], dtype, A - B);
            check_rounded(&format!("a = {A}; b = {B}; {source}"), &[("x", &x)], dtype, A - B);
        }
    }
}

#[test]
fn numbers_may_leave_the_range_of_the_tensors_on_the_way() {
    let x = filled(DType::F32, &[1], 1.0);
    let (hbar, mass) = (1.054571817e-34_f64, 9.1093837e-31);
    let operands: [(_, &dyn AsOperand); 3] = [("x", &x), ("h", &hbar), ("m", &mass)];
    for source in ["y[i] := h*h/m^2*x[i]", "q = h^2; y[i] := q/m/m*x[i]", "y[i] := h*x[i]*h*m^-2"] {
        check_rounded(source, &operands, DType::F32, (hbar / mass).powi(2));
    }
    check_rounded("y[i] := 1e60*a*x[i]", &[("x", &x), ("a", &1e-60)], DType::F32, 1.0);
    check_rounded("y[i] := log(exp(a))*x[i]", &[("x", &x), ("a", &200.0)], DType::F32, 200.0);
    check_rounded(
        "y[i] := (n - m)*x[i]",
        &[("x", &x), ("n", &100_000_001), ("m", &100_000_000)],
        DType::F32,
        1.0,
    );
}

#[test]
fn numbers_keep_their_digits_in_rust() -> Result<()> {
    let (x, a, b) = (filled(DType::F32, &[1], 1.0), A, B);
    let expected = [c128::from(A - B)];
    let scaled = |x: &Tensor| tensor!(de = a - b; [i] := de * x[i]);
    assert_close(&values(&scaled(&x)?), &expected, 2e-7);
    assert_close(&values(&jit(scaled).call(&x)?), &expected, 2e-7);
    assert_close(&values(&gradient(|x: &Tensor| scaled(x)?.sum(), &x, ())?), &expected, 2e-7);
    let of_arguments = jit(|x: &Tensor, a: &Tensor, b: &Tensor| tensor!([i] := (a - b) * x[i]));
    assert_close(&values(&of_arguments.call((&x, a, b))?), &expected, 2e-7);

    let space = Space::new(U1, [(0, 1)])?;
    let one = Structure::new([&space], [&space])?.identity(DType::F32)?;
    assert_close(&values(&tensor!([i; j] := (a - b) * one[i; j])?.parameters()?), &expected, 2e-7);
    let tiny = 1e-30;
    assert_close(
        &values(&tensor!([i; j] := tiny * tiny * 1e60 * one[i; j])?.parameters()?),
        &[c128::ONE],
        2e-7,
    );
    Ok(())
}

#[test]
fn numbers_keep_their_digits_on_the_command_line() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.npy");
    filled(DType::F32, &[1], 1.0).write_npy(&path)?;
    let operands = [format!("x={}", path.display()), format!("a={A}"), format!("b={B}")];
    let output = printed(&["run", "dE = a - b; y[i] := dE*x[i]", &operands[0], &operands[1], &operands[2]]);
    assert_eq!(output, format!("[{:?}]\n", (A - B) as f32));
    Ok(())
}

#[test]
fn a_number_that_only_meets_tensors_is_passed_in_their_precision() -> Result<()> {
    let program =
        typed("C[i] = β*C[i] - α*x[i]", "C=f32[2] x=f32[2] α=number β=number", &Options::default())?;
    assert!(program.operands().all(|(_, ty)| ty.dtype() == DType::F32));
    assert!(!operations(&program).contains("convert"));
    Ok(())
}

#[test]
fn a_setting_takes_the_number_that_its_name_has_there() -> Result<()> {
    let a = diag(&[4.0, 3.0, 2.0, 1.0]).to_dense()?;
    let kept = |source: &str| {
        let operands: [(_, &dyn AsOperand); 2] = [("A", &a), ("n", &1)];
        Ok(Notation::parse(source)?.run(&operands, &Options::default())?[0].1.shape()[0])
    };
    assert_eq!(kept("D = 3; s[k] := svd_vals(A[a,b]; rank=D)")?, 3);
    assert_eq!(kept("n = 2*n; s[k] := svd_vals(A[a,b]; rank=n); n = 4; return s")?, 2);
    assert!(fault(kept("n = A[a,a]; s[k] := svd_vals(A[a,b]; rank=n)")).contains("known before"));
    for n in [1, 2] {
        assert_eq!(tensor!(d = n + 1; s[k] := svd_vals(a[i, j]; rank = d))?.shape(), [n + 1]);
    }
    Ok(())
}
