//! Comments, signs and names, as people type or paste them.

use tensorhlo::symmetry::{FermionParity, SU2, Space, Structure, U1};
use tensorhlo::{DType, Engine, Notation, Options, Result, Tensor, c128, tensor};

use crate::pitfalls::{error, gives};
use crate::support::*;

#[test]
fn block_comments_nest() {
    for source in [
        "s = 1 #= a #= b =# c =# + 10",
        "s = 1 #= #= #= =# =# #==# =# + 10",
        "s = 1 #== é ==# + 10",
        "s =#= ( [ ` =# 11",
        "s = 11\n#=\ns = 2 #= inner\r\ns = 3 =#\ns = 4\n=#",
        "s = 11\n#====\ns = 2\n====#",
        "# a line comment opens nothing: #=\ns = 11 # nor closes anything: =#",
        "#======\n# ruled lines\n#======\ns = 1 #= a =# + 10\n#=== end ===",
        "  #=== Title === \r\ns = 11\r\n\t#===\r\n",
    ] {
        check(source, &[], &[11.0]);
    }
    check("s = `a#=b` + 10 #= =#", &[("a#=b", &1)], &[11.0]);
}

#[test]
fn a_comment_that_is_never_closed_is_an_error() {
    for source in [
        "s = 1\n#= off\ns = 2",
        "s = 1\n#== old code\ns = 5",
        "s = 1\n#==== old code\ns = 5",
        "s = 1 #==\ns = 5",
        "s = 1\n#=\ns = 5",
        "s = 1 #= a #= b =# + 10",
        "s = 1 #=",
        "s = 1 #=#",
    ] {
        assert!(error(source).contains("never closed"), "{source}");
    }
}

#[test]
fn many_open_comments_are_read_in_one_pass() {
    assert!(error(&"#= ".repeat(100_000)).contains("never closed"));
    check(&format!("s = 11 {}{}", "#= ".repeat(50_000), "=# ".repeat(50_000)), &[], &[11.0]);
    check(&format!("s = 11{}", "\n#==".repeat(20_000)), &[], &[11.0]);
}

#[test]
fn every_kind_of_minus_serves_in_an_exponent() {
    for minus in ['-', '\u{2212}', '\u{2010}', '\u{2011}', '\u{2013}'] {
        check(&format!("e = 2; m = 9.11e{minus}31"), &[], &[9.11e-31]);
        check(&format!("E = 2; m = {minus}1E{minus}3; m {minus}= 2^{minus}1"), &[], &[-1e-3 - 0.5]);
        gives(&format!("C[:] := A[{minus}2, -1]"), "A", &[1.0, 3.0, 2.0, 4.0]);
    }
    check("s = 3×2⁻² + 10²", &[], &[100.75]);
}

#[test]
fn an_exponent_of_another_language_is_not_taken_for_a_name() {
    for source in ["f = 2; s = 1f-3", "d = 2; s = 1.0d-3", "D = 2; s = 2.5D+3", "d = 2; s = 1d−3"] {
        assert!(error(source).contains("could be one number"), "{source}");
    }
    check("d = 3; s = 2d-1", &[], &[5.0]);
}

#[test]
fn calls_may_nest_as_deep_as_brackets() {
    check(&format!("s = {}x{}", "abs(".repeat(64), ")".repeat(64)), &[("x", &-2.0)], &[2.0]);
}

#[test]
fn crosses_and_dots_multiply() {
    for times in ['×', '\u{B7}', '\u{22C5}', '\u{2219}', '∗'] {
        gives(&format!("r[i] := 2{times}A[i,j] {times} x[j]"), "Ax", &[10.0, 22.0]);
        gives(&format!("a = 2; b = 3; r[i] := a{times}b{times}x[i]"), "x", &[6.0, 12.0]);
    }
}

#[test]
fn a_constant_cannot_be_redefined() {
    for source in ["pi = 3", "pi[] := 3", "im = @tensor x[i]*x[i]", "π += 1"] {
        assert!(error(source).contains("is a constant"), "{source}");
    }
}

#[test]
fn an_array_of_an_archive_is_never_passed_over_for_a_constant() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data.npz");
    let (quarter, x) = (real(&[], &[0.25]), real(&[1], &[4.0]));
    let (a, crossing) = (real(&[1, 1], &[2.0]), real(&[1; 4], &[3.0]));
    let scalars = ["pi", "π", "im", "Inf", "I", "exp", "sum", "svd", "ones"].map(|name| (name, &quarter));
    tensorhlo::write_npz(&path, scalars.into_iter().chain([("x", &x), ("A", &a), ("τ", &crossing)]))?;
    let path = path.to_str().unwrap();
    for (name, source) in [
        ("pi", "y[i] := pi*x[i]"),
        ("π", "y[i] := 2π*x[i]"),
        ("im", "y[i] := im*x[i]"),
        ("Inf", "s[k] := svd_vals(A[a,b]; rtol=0.1, p=Inf)"),
        ("τ", "@planar C[a; b] := A[c d] * τ[a b; c d]"),
    ] {
        let message = refused(&mut code_hlo(&["run", source, path]), 1);
        assert!(message.contains(&format!("`{name}` is a constant of the notation")), "{message}");
    }
    // Brackets tell a function from an operand of the same name, and backquotes tell a constant from one.
    let source = "y[i] := (I + exp*exp(0) + sum + svd + ones + `pi`)*I(1)[i,j]*x[j]";
    assert_eq!(printed(&["run", source, path]), "[6.0]\n");
    Ok(())
}

#[test]
fn an_unknown_function_is_named_whatever_its_arguments() {
    for (name, source) in [
        ("max", "r[i] := max(j; A[i,j])"),
        ("min", "s = 2min(i j; A[i,j])"),
        ("max", "r[i] := max(x[i], y[i])"),
        ("cholesky", "L[i,k] := cholesky(A[i; k])"),
    ] {
        let message = error(source);
        assert!(message.contains(&format!("unknown function `{name}`")), "{message}");
        assert!(message.contains("the factorizations are svd, ") && message.contains("sqrtm"), "{message}");
    }
}

#[test]
fn adjoints_and_conjugates_nest() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(3);
    let (m, x) = (whole(&mut rng, DType::C128, &[2, 3]), whole(&mut rng, DType::C128, &[3]));
    let transposed = values(&tensor!([a, b] := m[b, a])?);
    check("[i] := adjoint(adjoint(x))[i]", &[("x", &x)], &values(&x));
    check("[a b] := conj(adjoint(M))[a b]", &[("M", &m)], &transposed);
    check("[a b] := adjoint(conj(adjoint(M')))[a b]", &[("M", &m)], &transposed);
    check("[a b] := adjoint((adjoint(f(M))))[a b]", &[("f(M)", &m)], &values(&m));
    assert_eq!(values(&tensor!([i] := adjoint(adjoint(x))[i])?), values(&x));
    assert_eq!(values(&tensor!([a, b] := adjoint(conj(m))[a, b])?), transposed);
    Ok(())
}

#[test]
fn the_adjoint_of_a_symmetric_tensor_takes_its_sides_from_the_structure() -> Result<()> {
    let spaces = [
        Space::new(U1, [(0, 2), (1, 1), (-1, 1)])?,
        Space::new(SU2, [(0, 1), (1, 2), (2, 1)])?,
        Space::new(FermionParity, [(0, 2), (1, 1)])?,
    ];
    let labels = ["f", "a", "b", "c"];
    for (space, (codomain, domain)) in
        spaces.iter().cycle().zip([(2, 1), (1, 2), (3, 1), (0, 2), (2, 0), (1, 1), (1, 0)])
    {
        let a = Structure::new(vec![space; codomain], vec![space; domain])?.random(DType::C128, 1)?;
        let (before, after) = labels[..codomain + domain].split_at(domain);
        let (before, after) = (before.join(" "), after.join(" "));
        let expected = a.adjoint()?;
        for prefix in ["", "@planar "] {
            let notation = Notation::parse(&format!("{prefix}[{before}; {after}] := A'[{before} {after}]"))?;
            let (_, found) = notation.run(&[("A", &a)], &Options::default())?.remove(0);
            assert_eq!(found.structure(), expected.structure());
            assert_close(&values(&found.parameters()?), &values(&expected.parameters()?), 1e-14);
        }
    }
    let a = Structure::new([&spaces[0]; 2], [&spaces[0]])?.random(DType::C128, 2)?;
    let square: c128 = tensor!(adjoint(a)[f x y] * a[x y f])?.item()?;
    assert_close(&[square], &[a.inner(&a)?.item()?], 1e-14);
    Ok(())
}

#[test]
fn the_adjoint_of_a_dense_tensor_needs_its_sides() {
    assert!(error("r[a,b,c] := T'[a,b,c]").contains("needs a `;`"));
    let t = Tensor::random(DType::C128, &[2, 2], 0).unwrap();
    let inverse = |source| values(&run(source, &[("A", &t)], Engine::Direct));
    assert_close(
        &inverse("X[a,b] := inverse(A'[a,b])"),
        &inverse("B[a,b] := conj(A[b,a]); X[a,b] := inverse(B[a,b])"),
        1e-13,
    );
}
