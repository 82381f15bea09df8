//! Scalars must not take a program out of range that stays inside as it is written.

use tensorhlo::{AsOperand, DType, Options, Tensor, c128};

use crate::support::{assert_close, engines, execute, filled, options, program_with, values};

/// An operand whose elements are all the same.
struct Uniform(&'static str, &'static [usize], f64);

/// Every element of the last result must be `expected`, on every engine.
#[track_caller]
fn gives(source: &str, dtype: DType, operands: &[Uniform], options: &Options, expected: f64) {
    let tensors = Vec::from_iter(operands.iter().map(|Uniform(_, shape, x)| filled(dtype, shape, *x)));
    let operands =
        Vec::from_iter(operands.iter().zip(&tensors).map(|(operand, x)| (operand.0, x as &dyn AsOperand)));
    let program = program_with(source, &operands, options).unwrap();
    let tolerance = if dtype.size() == 2 { 2e-2 } else { 1e-5 };
    for engine in engines() {
        let result = execute(&program, &operands, engine).pop().unwrap();
        let errors = values(&result).into_iter().map(|z| (z / expected - 1.0).norm());
        let is_right = result.dtype() == dtype && errors.into_iter().all(|error| error < tolerance);
        assert!(is_right, "{source} in {dtype} on {engine:?}: {}, not {expected:e}", values(&result)[0]);
    }
}

/// Types, each with a number whose square is out of its range.
const LARGE: [(DType, f64); 4] =
    [(DType::F32, 1e30), (DType::C64, 1e30), (DType::BF16, 1e30), (DType::F64, 1e250)];

#[test]
pub fn a_scalar_stays_on_its_side_of_a_product() {
    let plain = Options::default();
    let operands = [Uniform("A", &[2, 64], 1e-20), Uniform("B", &[64, 500], 1e20)];
    gives("T[i,j] := A[i,k]*B[k,j]; C[i,j] := 1e-30*T[i,j]", DType::F32, &operands, &plain, 6.4e-29);
    for (dtype, large) in LARGE {
        for c in [large, 1.0 / large] {
            for scalar in [format!("{c:e}"), "c".into()] {
                let after = format!("T[i,j] := A[i,k]*B[k,j]; C[i,j] := {scalar}*T[i,j]");
                let operands =
                    [Uniform("A", &[1, 2], c), Uniform("B", &[2, 8], 1.0 / c), Uniform("c", &[], c)];
                gives(&after, dtype, &operands, &plain, 2.0 * c);
                let before = format!("T[k,j] := {scalar}*B[k,j]; C[i,j] := A[i,k]*T[k,j]");
                let operands =
                    [Uniform("A", &[1, 2], 1.0 / c), Uniform("B", &[2, 8], 1.0 / c), Uniform("c", &[], c)];
                gives(&before, dtype, &operands, &plain, 2.0 / c);
                gives(&format!("C[i,j] := A[i,k]*({scalar}*B[k,j])"), dtype, &operands, &plain, 2.0 / c);
            }
        }
    }
}

#[test]
fn an_extreme_literal_serves_on_either_side_of_a_product_in_single_precision() {
    for dtype in [DType::F32, DType::C64, DType::BF16] {
        for (c, a, b) in
            [(1e-30, 1e20, 1e20), (1e-30, 1e-20, 1e20), (1e30, 1e-25, 1e-25), (1e30, 1e20, 1e-20)]
        {
            let operands = [Uniform("A", &[1, 2], a), Uniform("B", &[2, 8], b)];
            let expected = 2.0 * c * a * b;
            gives(&format!("C[i,j] := {c:e}*A[i,k]*B[k,j]"), dtype, &operands, &Options::default(), expected);
            let scalar = format!("s = sum(i j; A[i,k]*B[k,j]*{c:e})");
            gives(&scalar, dtype, &operands, &Options::default(), 8.0 * expected);
        }
    }
}

#[test]
pub fn scalars_of_different_statements_are_not_multiplied_out_of_range() {
    for (dtype, c) in LARGE {
        let operands = [Uniform("x", &[3], 1.0 / c), Uniform("c", &[], c)];
        let literal = format!("{c:e}");
        for [first, second] in [[&*literal; 2], [&*literal, "c"], ["c", &*literal], ["c"; 2]] {
            let source = format!("t[i] := {first}*x[i]; y[i] := {second}*t[i]");
            gives(&source, dtype, &operands, &Options::default(), c);
        }
    }
}

#[test]
fn literals_that_the_type_cannot_hold_still_count() {
    for (dtype, c) in LARGE {
        for c in [c, 1.0 / c] {
            let operands = [Uniform("x", &[3], 1.0 / c)];
            gives(&format!("y[i] := {c:e}*x[i]*{c:e}"), dtype, &operands, &Options::default(), c);
        }
    }
    let check = |source, dtype, x, expected| {
        gives(source, dtype, &[Uniform("x", &[3], x)], &Options::default(), expected);
    };
    check("y[i] := 1e-70*x[i]", DType::F32, 1e35, 1e-35);
    check("y[i] := x[i]/1e50", DType::F32, 1e35, 1e-15);
    check("s = 1e60*x[i]*x[i]", DType::F32, 1e-15, 3e30);
    check("y[i] := x[i]/100000", DType::F16, 1e4, 0.1);
    check("y[i] := 1e-8*x[i]", DType::F16, 1e4, 1e-4);
}

#[test]
fn a_scalar_stays_with_its_symmetric_tensor() {
    let ty = "f32[U1(0=>2,1=>1); U1(0=>2,1=>1)]".parse().unwrap();
    let tensorhlo::OperandType::Symmetric(dtype, structure) = ty else { panic!("{ty}") };
    let one = structure.random(dtype, 1).unwrap();
    let large = (&one * 1e25).unwrap();
    crate::support::on_every_engine(|| {
        let found = tensorhlo::tensor!([i; j] := (1e-30 * large[i; k]) * large[k; j])?;
        let expected = tensorhlo::tensor!([i; j] := 1e20 * one[i; k] * one[k; j])?;
        assert_close(&values(&found.to_dense()?), &values(&expected.to_dense()?), 1e-5);
        Ok(())
    });
}

#[test]
pub fn divisors_stay_apart() {
    for (dtype, c) in LARGE {
        let operands = [Uniform("x", &[3], c), Uniform("c", &[], c)];
        for source in ["y[i] := x[i]/c/c", "y[i] := x[i]/x[i]/x[i]", &format!("y[i] := x[i]/{c:e}/{c:e}")] {
            gives(source, dtype, &operands, &Options::default(), 1.0 / c);
        }
    }
    gives("y[i] := x[i]/3e38", DType::F32, &[Uniform("x", &[3], 6e37)], &Options::default(), 0.2);
}

#[test]
pub fn a_common_factor_takes_nothing_out_of_range() {
    let check = |source: &str, a: f64, others: f64, expected: f64| {
        let operands = [
            Uniform("A", &[4, 4], a),
            Uniform("B", &[4, 4], others),
            Uniform("C", &[4, 4], others),
            Uniform("c", &[], 1e-30),
        ];
        gives(source, DType::F32, &operands, &Options::default(), expected);
    };
    check("R[i,j] := A[i,k]*B[k,j] + A[i,k]*C[k,j]", 1e-10, 3e38, 2.4e29);
    check("R[i,j] := 1e-30*A[i,k]*B[k,j] + 2e-30*A[i,k]*C[k,j]", 1e20, 1e-20, 1.2e-29);
    check("R[i,j] := c*A[i,k]*B[k,j] + 2c*A[i,k]*C[k,j]", 1e20, 1e-20, 1.2e-29);
    check("R[i,j] := A[i,k]*B[k,j] + 1e30*A[i,k]*C[k,j]", 1e-20, 1e20, 4e30);
    check("R[i,j] := A[i,k]*B[k,j] - A[i,k]*B[k,j] + c*A[i,k]*C[k,j]", 1e20, 1e-20, 4e-30);
}

#[test]
fn a_difference_in_brackets_is_taken_first() {
    let operands = [Uniform("x", &[3], 1e-10), Uniform("a", &[3], 1e10), Uniform("b", &[3], 1e10)];
    for source in ["y[i] := x[i] + (a[i] - b[i])", "d[i] := a[i] - b[i]; y[i] := abs(x[i]) + d[i]"] {
        gives(source, DType::F64, &operands, &Options::default(), 1e-10);
    }
}

#[test]
fn slopes_at_tiny_arguments_do_not_take_them_for_zero() {
    let by = |name: &str| options(|o| o.grad = Some(vec![name.into()]));
    let operands = [Uniform("x", &[], 1e-200), Uniform("p", &[], 0.5)];
    gives("y = x^p", DType::F64, &operands, &by("p"), 1e-100 * 1e-200f64.ln());
    // The slope of cos(arg z + π/4) along the real axis is 0, and across it -1/(√2·|z|).
    let z = Tensor::from_slice(&[], &[c128::from(1e-200)]).unwrap();
    let program = program_with("y = real(sign((1 + im)*z))", &[("z", &z)], &by("z")).unwrap();
    for engine in engines() {
        let gradient = values(&execute(&program, &[("z", &z)], engine)[1]);
        assert_close(&gradient, &[c128::new(0.0, -1e200 * 0.5f64.sqrt())], 1e-14);
    }
}

#[test]
fn a_gradient_keeps_its_scalars_in_range() {
    let operands = [Uniform("A", &[2, 8], 1e-20), Uniform("B", &[8, 50], 1e20), Uniform("x", &[50], 1e-20)];
    let source = "T[i,j] := A[i,k]*B[k,j]; U[i,j] := 1e30*T[i,j]; s = sum(i; U[i,j]*x[j])";
    gives(source, DType::F32, &operands, &options(|o| o.grad = Some(vec!["A".into()])), 5e31);
}

#[test]
fn half_precision_has_the_range_of_single_precision_within_a_statement() {
    let operands = [Uniform("x", &[64], 100.0)];
    for (source, expected) in [("s = 1e-4*x[i]*x[i]", 64.0), ("s = sqrt(x[i]*x[i])", 800.0)] {
        gives(source, DType::F16, &operands, &Options::default(), expected);
    }
    let x = filled(DType::F16, &[2], 1e4);
    for engine in engines() {
        let operands: [(_, &dyn AsOperand); 3] = [("x", &x), ("n", &100_000), ("c", &1e-8)];
        let result = |source| values(&crate::support::run(source, &operands, engine));
        assert_close(&result("y[i] := x[i]/n"), &[0.1.into(); 2], 1e-3);
        assert_close(&result("y[i] := c*x[i]"), &[1e-4.into(); 2], 1e-3);
    }
}

#[test]
fn a_sign_keeps_infinities_and_the_side_of_a_branch_cut() {
    let z = Tensor::from_slice(&[2], &[c128::new(4.0, 0.0), c128::new(f64::INFINITY, 1.0)]).unwrap();
    for engine in engines() {
        let roots = values(&crate::support::run("y[i] := sqrt(-z[i])", &[("z", &z)], engine));
        assert_eq!(roots, [c128::new(0.0, -2.0), c128::new(0.0, f64::NEG_INFINITY)], "{engine:?}");
    }
}
