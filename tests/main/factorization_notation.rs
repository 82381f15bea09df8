//! How factorizations are written, in text, in the macro and on the command line.

use tensorhlo::symmetry::{Space, Structure, U1};
use tensorhlo::{DType, Engine, Notation, NumpyFile, Options, Result, Tensor, gradient, jit, linalg, tensor};

use crate::snapshot;
use crate::support::*;

#[test]
pub fn a_factorization_that_fails_names_its_statement() -> Result<()> {
    let good = real(&[2, 2], &[2.0, 1.0, 1.0, 2.0]);
    let bad = real(&[2, 2], &[f64::NAN, 1.0, 1.0, 2.0]);
    let space = Space::new(U1, [(0, 2)])?;
    let structure = Structure::new([&space], [&space])?;
    let symmetric = |matrix: &Tensor| structure.with_parameters(matrix.parameters()?);
    let statements = [
        "U[a;k], S[k;l], X[l;b] := svd(B[a;b])",
        "U[a;k], S[k;l], X[l;b] := svd(B[a;b]; rtol=0.1)",
        "D[k;l], X[a;k] := eigh(B[a;b])",
        "Q[a;k], X[k;b] := qr(B[a;c] * A[c;b])",
        "X[a;b] := inverse(B[a;b])",
        "X[a;b] := expm(B[a;b])",
    ];
    for (a, b) in [(symmetric(&good)?, symmetric(&bad)?), (good, bad.clone())] {
        for statement in statements {
            let source = format!(
                "P[a;k], T[k;l], W[l;b] := svd(A[a;b])\n\nY[a;b] := A[a;b]; {statement}; Z[a;b] := expm(Y[a;b])\nreturn W, X, Z"
            );
            let notation = Notation::parse(&source)?;
            for engine in engines() {
                let results = engine.scope(|| notation.run(&[("A", &a), ("B", &b)], &Options::default()));
                let message = fault(results.and_then(|results| results[1].1.wait()));
                assert!(message.ends_with(&format!(" --> line 3: {statement}")), "{engine:?}: {message}");
            }
        }
    }
    let root = |x: &Tensor| tensor!(d[k, l], v[a, k] := eigh(x[a, b]); sqrt(d[k, k]) * sqrt(d[l, l]));
    for outcome in [root(&bad), jit(root).call(&bad), gradient(root, &bad, ())] {
        let message = fault(outcome.and_then(|result| result.wait()));
        assert!(message.contains("line 1: d[k, l], v[a, k] := eigh(x[a, b])"), "{message}");
    }
    // A plain function has no statement of the user's.
    assert!(!fault(linalg::inverse(&bad).and_then(|result| result.wait())).contains("line"));
    Ok(())
}

#[test]
fn the_labels_say_how_to_split() {
    let a = Tensor::random(DType::C128, &[2, 3, 2, 3], 0).unwrap();
    let residuals = [
        "U[c,k,a], S[l,k], V[d,b,l] := svd(A[a,b,c,d]); R[a,b,c,d] := U[c,k,a]*S[k,l]*V[d,b,l] - A[a,b,c,d]",
        "U[a,k], S[l,k], V[l,b,c,d] := svd_full(A[a,b,c,d]); R[a,b,c,d] := U[a,k]*S[l,k]*V[l,b,c,d] - A[a,b,c,d]",
        "Q[k], L[k,a,b,c,d] := qr(A[a,b,c,d]); R[a,b,c,d] := Q[k]*L[k,a,b,c,d] - A[a,b,c,d]",
        "L[a,b,k], Q[k,e] ≔ lq(A[a,b,k,d]*A[e,d,k,x]*ones(3)[x])\nR[a,b,e] := L[a,b,k]*Q[k,e] - sum(x; A[a,b,k,d]*A[e,d,k,x])",
        "H[a,b,c,d] := A[a,b,c,d] + conj(A[c,d,a,b]); V[b,a,k], D[k,l] := eigh(H[a,b,c,d])
         R[a,b,l] := H[a,b,c,d]*V[d,c,l] - V[b,a,k]*D[k,l]",
        "V[a,b,k], D[k,l], W[l,c,d] := eig(A[a,b,c,d]); R[a,b,c,d] := V[a,b,k]*D[k,l]*W[l,c,d] - A[a,b,c,d]",
        "X[a b; c d] := inverse(A[a b; c d]); R[a,b,e,f] := X[a,b,c,d]*A[c,d,e,f] - I(2)[a,e]*I(3)[b,f]",
        "X[a,b,c,d] := sqrtm(A[a,b,c,d]); R[a,b,e,f] := X[a,b,c,d]*X[c,d,e,f] - A[a,b,e,f]",
        "X[e,c,d] := solve(A[a,b,c,d], A[a,x,e,b]*ones(3)[x]); R[a,b,e] := A[a,b,c,d]*X[e,c,d] - sum(x; A[a,x,e,b])",
        "N[k,b,c,d] := right_null(A[a,b,c,d]); R[a,k] := A[a,b,c,d]*conj(N[k,b,c,d])",
        "s[k], e := svd_vals(A[a; b c d], rank=1,); R = s[k]*s[k] + e^2 - conj(A[a,b,c,d])*A[a,b,c,d]",
    ];
    for (source, engine) in residuals.iter().flat_map(|source| Engine::ALL.map(|engine| (source, engine))) {
        assert!(size(Ok(run(source, &[("A", &a)], engine))) < 1e-13, "{source}");
    }
}

#[test]
fn the_macro_takes_rust_expressions() -> Result<()> {
    let (sites, ranks) = ([Tensor::random(DType::F32, &[3, 2, 4], 0)?], [1, 3]);
    let (u, s, v, error) = tensor!(u[a, b, k], s[k, l], v[l, c], err := svd(sites[0][a, b, c]; rank = ranks[1].min(9) - 1, rtol = 1e-6))?;
    assert_eq!(
        format!("{} {} {} {}", u.ty(), s.ty(), v.ty(), error.ty()),
        "f32[3,2,2] f32[2,2] f32[2,4] f32[]"
    );
    let (a, n) = (&sites[0], 1);
    assert_eq!(tensor!("U[a; k], S[k; k'], Vᴴ[k'; b c] := svd(a[a; b c]; rank=n)")?.2.shape(), [1, 2, 4]);
    // Without labels on the left, these are the caller's own functions.
    let solve = |x: f64| 2.0 * x;
    assert_eq!(tensor!(x := solve(1.5))?.item::<f64>()?, 3.0);
    assert_eq!(linalg::eigh_vals(Tensor::identity(DType::I32, 2)?)?.dtype(), DType::F64);
    assert_eq!(linalg::eigh_vals(Tensor::identity(DType::C64, 2)?)?.dtype(), DType::F32);
    assert_eq!(linalg::qr(Tensor::identity(DType::F16, 2)?)?.0.dtype(), DType::F32);
    Ok(())
}

#[test]
fn mistakes() {
    let sources = [
        "U[a,k], V[k,b] := svd(A[a,b])",
        "U[a,k], S[k,l], V[l,b] := svg(A[a,b])",
        "U[a,k], S[k,l], V[l,b] = svd(A[a,b])",
        "U[a,k], S[k,l], V[l,b] := svd(A[a,b]; maxdim=2)",
        "U[a,k], S[k,l], V[l,b] := svd(A[a,b]; rank=1.5)",
        "U[a,k], S[k,l], V[l,b] := svd(A[a,b]; rtol=-1)",
        "U[a,k], S[k,l], V[l,b] := svd(A[a,b]; rank=D)",
        "U[a,k], S[k,l], V[l,b] := svd(A[a,b]; rtol=0.1)",
        "Q[a,k], R[k,a,b] := qr(A[a,b])",
        "Q[a,k], R[k,b] := qr(T[a,b,c])",
        "Q[a], R[k,b] := qr(A[a,b])",
        "Q[a,k], Q[k,b] := qr(A[a,b])",
        "Q[a,k], R[k,b] := qr(A[a,b]; rank=1)",
        "s[k] := svd_vals(T[a,b,c])",
        "D[k,l], V[a,k] := eigh(A[a,b])",
        "X[a,b] := 2 * expm(A[a,b])",
        "x[b] := solve(A[a,b])",
    ];
    let message = |source| fault(typed(source, "A=f64[2,3] T=f64[2,2,2]", &Options::default()));
    snapshot!("factorization_mistakes", sources.map(message).join("\n\n"));
}

#[test]
fn a_module_has_one_call_that_computes_only_the_kept_vectors() {
    let source = "U[a,b,k], S[k,l], V[l,c] := svd(A[a,b,c]; rank=D)";
    snapshot!("svd_module", printed(&[source, "A=c128[4,2,6]", "D=3"]));
    let message = refused(&mut code_hlo(&["s[k] := svd_vals(A[a,b]; rtol=1e-3)", "A=f64[3,3]"]), 1);
    assert!(message.contains("needs a fixed rank"), "{message}");
}

#[test]
fn the_command_runs_cuts_by_value_and_their_gradients() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["a.npy", "out.npz"].map(|name| folder.path().join(name).display().to_string());
    diag(&[1.0, 4.0, 1e-3]).to_dense()?.write_npy(&input)?;
    let (source, a) = ("U[a,k], S[k,l], V[l,b], err := svd(A[a,b]; rank=3, rtol=tol)", format!("A={input}"));
    assert!(printed(&["run", source, &a, "tol=0.01"]).contains("S = diag([4.0, 1.0])\n"));
    printed(&["run", source, &a, "tol=0.5", "-o", &output, "--target", "portable"]);
    let mut file = NumpyFile::open_npz(&output)?;
    assert_eq!((file.read("U")?.shape(), file.read("S")?.shape()), (&[3, 1][..], &[1, 1][..]));
    printed(&["run", &format!("{source}; t = S[k,k]"), &a, "tol=0.01", "--grad=A", "-o", &output]);
    assert_eq!(values(&NumpyFile::open_npz(&output)?.read("grad_A")?), values(&diag(&[1.0, 1.0, 0.0])));
    assert!(printed(&["bench", source, &a, "tol=0.01", "--json"]).contains("median_s"));
    assert!(printed(&["run", "d[k] := eigh_vals(A[a,b])", "A=c128[2,2]"]).starts_with('['));
    Ok(())
}

#[test]
fn limits_and_exponents_go_around_a_factorization() -> Result<()> {
    let notation = Notation::parse("s[k] := svd_vals(A[a,b]; rtol=1e-9); t = s[k]*x[k]*x[l]*x[l]")?;
    let operands = [("A", diag(&[3.0, 2.0]).to_dense()?), ("x", real(&[2], &[1e200, 1e200]))];
    let results = notation.run(
        &operands,
        &options(|options| (options.split_exponent, options.memory_limit) = (true, Some(4096))),
    )?;
    assert!((results[1].1.item::<f64>()? - 601.0).abs() < 1e-12, "{results:?}");
    Ok(())
}
