//! What mistakes are told.

use tensorhlo::{DType, Engine, Options, Tensor, tensor};

use crate::snapshot;
use crate::support::{real, typed};

fn report(cases: &[(&str, &str)]) -> String {
    let show = |(source, operands): &(&str, &str)| {
        typed(source, operands, &Options::default()).unwrap_err().to_string()
    };
    cases.iter().map(show).collect::<Vec<_>>().join("\n\n")
}

#[test]
fn syntax() {
    let deep = format!("s = {}x{}", "(".repeat(100_000), ")".repeat(100_000));
    assert!(report(&[(&deep, "")]).contains("nested more than 64 deep"));
    let sources = [
        "",
        "C[i,j] := A[i,k]*",
        "C[i,j := A[i,j]",
        "C[i] := (A[i] + B[i]",
        "C[i] := A[i] B[i]",
        "C[i] == A[i]",
        "C[i] := A[i]\nreturn C, C",
        "[i] += A[i]",
        "s = 1e999",
        "@tensor begin\n s = x",
        "@einsum s = x",
        "@tensor fast=true s = x",
        "s = dim(V)*x",
        "s = @notensor(2)*x",
        "@tensor order=(k,z) s = x[k]*y[k]",
        "s = 1 #= a #= b =#",
        "s = 1.0d-3",
        "return x\ns = x",
    ];
    snapshot!("errors_syntax", report(&sources.map(|source| (source, ""))));
}

#[test]
fn labels() {
    let sources = [
        "r[i] := A[i,j]",
        "s = x[k]*y[k]*z[k]",
        "s = (A[i,k]*B[k,i])*C[k,k]",
        "D[i,i] := x[i]",
        "M[i,j] := v[i]",
        "r[i] := (A[i,j] + x[i])*y[j]",
        "s = sum(k; x[i]*y[i])",
        "r[i] := tensorscalar(x[i])*y[i]",
        "C[:] := A[-1, 2]",
        "order=(i) r[i] := A[i,j]*x[j]",
    ];
    snapshot!("errors_labels", report(&sources.map(|source| (source, ""))));
}

#[test]
fn operands() {
    let cases = [
        ("t[α] := x[α]\nρ[α,β] := ψ[α,σ]*φ[σ,β]", "x=f64[2] ψ=f64[2,3] φ=f64[4,5]"),
        ("s = A[i,i]", "A=f64[2,3]"),
        ("C[i] += x[i]", "C=f64[2] x=f64[1]"),
        ("s = sum(k; x[k] + y[k])", "x=f64[2] y=f64[3]"),
        ("r[i] := A[i]", "A=f64[2,3]"),
        ("r[i] := α*x[i]", "x=f64[2]"),
        ("r[i] = im*x[i]", "r=f64[2] x=f64[2]"),
        ("r[i] := x[i]/(1 - 1)", "x=f64[2]"),
        ("r[i] := 3000000000*x[i]", "x=i32[2]"),
        ("r[i,j] := antisym(i j; A[i,j])", "A=f64[2,3]"),
        ("s = sqrt(-2)", ""),
        ("s = im", "im=number"),
        ("r[a,b,c] := U'[a,b,c]", "U=f64[2,2,2]"),
    ];
    snapshot!("errors_operands", report(&cases));
}

#[test]
fn einsum() {
    let cases = [
        ("ik,kj->ij", "0=f64[2,3] 1=f64[4,5]"),
        ("ik,kj->ij", "0=f64[2,3]"),
        ("ii->i", "0=f64[1,3]"),
        ("ij->ii", ""),
        ("ij->k", ""),
        ("i..j->", ""),
        ("...i->i", "0=f64[2,3]"),
    ];
    snapshot!("errors_einsum", report(&cases));
}

#[test]
fn an_executable_checks_what_it_is_given() {
    for engine in Engine::ALL {
        let executable =
            typed("s = A[i,j]*A[i,j]", "A=f64[2,3]", &Options::default()).unwrap().load(engine).unwrap();
        // These have the right number of bytes, which is all that the plugin would look at.
        for wrong in [real(&[3, 2], &[0.0; 6]), Tensor::zeros(DType::I64, &[2, 3]).unwrap()] {
            let error = executable.run(&[&wrong]).unwrap_err().to_string();
            assert_eq!(error, format!("operand `A` must be f64[2,3], but is {}", wrong.ty()));
        }
        assert_eq!(
            executable.run(&[1.0, 2.0]).unwrap_err().to_string(),
            "the program takes 1 operands, but got 2"
        );
    }
}

#[test]
fn an_integer_that_does_not_fit_is_an_error() {
    let (x, n) = (Tensor::zeros(DType::I32, &[2]).unwrap(), 5_000_000_000i64);
    assert_eq!(
        tensor!([i] := n * x[i]).unwrap_err().to_string(),
        "operand `n` must be i32[], but is the number 5000000000"
    );
}

#[test]
fn what_cannot_fit_is_refused_before_compiling() {
    let outer =
        |n: usize| typed("T[i,j,k] := x[i]*x[j]*x[k]", &format!("x=f64[{n}]"), &Options::default()).unwrap();
    for engine in Engine::ALL {
        assert!(outer(1 << 16).load(engine).unwrap_err().to_string().contains("2 PiB"));
        assert!(outer(1 << 30).load(engine).unwrap_err().to_string().contains("the results need"));
    }
}
