//! The printed IR and modules.

use tensorhlo::{DType, Engine, Options, Target};

use crate::snapshot;
use crate::support::{check, filled, real, run, typed};

fn portable(source: &str, operands: &str) -> String {
    typed(source, operands, &Options::default()).unwrap().stablehlo(Target::Portable).unwrap().to_string()
}

fn operations(module: &str) -> Vec<&str> {
    let lines = module.lines().filter_map(|line| line.split_once("stablehlo."));
    lines.map(|(_, rest)| rest.split([' ', '(', '"']).next().unwrap()).collect()
}

#[test]
fn the_smallest_modules() {
    let trace = "b[l,k,m] := a[l,i,i,k,j,j,m]";
    let cases = [
        (
            "scaled_permutation",
            "E[a,b,c] := α*C[c,a,b]",
            "α=number C=f64[5,5,5]",
            "transpose broadcast_in_dim multiply",
        ),
        ("literal_permutation", "E[a,b,c] := 1.5*C[c,a,b]", "C=f64[5,5,5]", "transpose constant multiply"),
        ("inner_product", "X[] := B[a,b,c]*C[c,a,b]", "B=f64[5,5,5] C=f64[5,5,5]", "dot_general"),
        ("small_trace", trace, "a=f64[3,2,2,3,2,2,3]", "constant gather constant reduce"),
        ("large_trace", trace, "a=f64[3,200,200,3,50,50,3]", "iota iota concatenate gather constant reduce"),
    ];
    for (name, source, operands, expected) in cases {
        let module = portable(source, operands);
        assert_eq!(operations(&module).join(" "), expected);
        snapshot!(name, module);
    }
}

#[test]
fn no_more_operations_than_the_job_needs() {
    let cases = [
        ("C[j,i] := A[i,k]*B[k,j]", "dot_general"),
        ("C[i,j] := A[i,j]*B[i,j]", "multiply"),
        ("C[i,j] := A[i,j] - B[i,j]", "subtract"),
        ("C[i,j] := A[j,i] + B[j,i]", "add transpose"),
        ("C[i,j] := conj(A[i,j])", ""),
        ("d[i] := A[i,i]", "iota gather"),
        ("r[i] := sum(j; A[i,j])", "constant reduce"),
        ("C[i,j] := α*A[i,j]", "broadcast_in_dim multiply"),
        ("unused[i,j] := A[i,k]*B[k,j]; C[i,j] := -A[i,j]", "negate"),
    ];
    for (source, expected) in cases {
        assert_eq!(
            operations(&portable(source, "A=f32[3,3] B=f32[3,3] α=number")).join(" "),
            expected,
            "{source}"
        );
    }
}

#[test]
fn every_printed_form_of_one_program() {
    let operands = "C=c128[2,4] A=c128[3,2] B=f64[3,4] α=number β=number";
    let program = typed("C[i,j] = β*C[i,j] + α*conj(A[k,i])*B[k,j]", operands, &Options::default()).unwrap();
    snapshot!("gemm_ir", program.to_string());
    snapshot!("gemm_portable", program.stablehlo(Target::Portable).unwrap().to_string());
    snapshot!("gemm_generic", program.stablehlo(Target::Portable).unwrap().generic());
    snapshot!("gemm_cpu", program.stablehlo(Target::Cpu).unwrap().to_string());
}

#[test]
fn constants_keep_their_value() {
    let x = real(&[1], &[1.0]);
    for (literal, value) in
        [("1e-300", 1e-300), ("3/10", 0.3), ("1e22", 1e22), ("1e200*1e200", f64::INFINITY)]
    {
        check(&format!("r[i] := {literal}*x[i]"), &[("x", &x)], &[value]);
    }
    let one = filled(DType::I64, &[1], 1.0);
    for engine in Engine::ALL {
        let result = run("r[i] := 9007199254740993*x[i]", &[("x", &one)], engine);
        assert_eq!(result.as_slice::<i64>().unwrap(), [9_007_199_254_740_993]);
    }
}

#[test]
fn numbers_raise_the_kind_but_not_the_precision() {
    let cases = [
        ("0.5*x[i]", "x=f32[2]", "f32"),
        ("α*x[i]", "x=f32[2] α=number", "f32"),
        ("α*x[i]", "x=f32[2] α=f64[]", "f64"),
        ("im*x[i]", "x=f32[2]", "c64"),
        ("2*x[i]", "x=i32[2]", "i32"),
        ("x[i]/2", "x=i32[2]", "f64"),
        ("x[i] + y[i]", "x=i32[2] y=i64[2]", "i64"),
        ("x[i]*y[i]", "x=c64[2] y=f64[2]", "c128"),
    ];
    for (value, operands, dtype) in cases {
        let program = typed(&format!("r[i] := {value}"), operands, &Options::default()).unwrap();
        assert_eq!(program.results().next().unwrap().1.dtype().to_string(), dtype, "{value} with {operands}");
    }
}
