//! Lines as they are written for TensorOperations.jl, and the additions for chemists.

mod numbers;
mod spelling;

use tensorhlo::{AsOperand, DType, Engine, Options, Tensor, c128};

use crate::pitfalls::{error, gives};
use crate::support::{assert_close, check, filled, real, run, typed, values, whole};

const AB: [f64; 4] = [4.0, 11.0, 8.0, 23.0];

#[test]
fn ways_to_write_labels() {
    for source in [
        "C[-1; -2] ≔ A[-1 1] * B[1; -2]",
        "C[:] := A[-10, 1] * B[1, -20]",
        "C[(i,); (j,)] := A[(); i k] * B[(k, j); ()]",
        "C[s', s″] := A[s′, 1'] * B[1′, s'']",
        "C[χ_w β₂] := A[χ_w\n  D_up] * B[D_up, β₂,]",
    ] {
        gives(source, "AB", &AB);
    }
    gives("C[-2 -1] := A[-1 -2]", "A", &[1.0, 3.0, 2.0, 4.0]);
}

#[test]
fn macros_options_and_blocks() {
    for prefix in [
        "@tensor",
        "return @plansor",
        "@autoopt @tensor",
        "TensorOperations.@tensoropt (i=>n, (j,k)=>6n^2, l=>big(10)x)",
        "@tensoropt !(i, j)",
        "@tensor opt = true contractcheck=true costcheck = :warn",
        "@tensor opt=(i = 2χ, k = χ) order = (k,)",
        "@tensor backend = StridedBLAS() allocator = TO.ManualAllocator{Float64}()",
    ] {
        gives(&format!("{prefix} C[i,j] := A[i,k] * B[k,j]"), "AB", &AB);
    }
    gives("@tensor(C[i,j] := A[i,k] * B[k,j]; backend = b, opt = true)", "AB", &AB);
    gives(
        "@tensor begin\n  C[i,j] := A[i,k] *\n    B[k,j] #= a\ncomment =#\n  C[i,j] -= A[i,j]\nend\n",
        "AB",
        &[3.0, 9.0, 5.0, 19.0],
    );
    gives("begin v[i] := A[i,j]*x[j]; s = v[i]*y[i] end", "Axy", &[4.0]);
    gives("e = @tensor A[1 2; ] * B[2; 1]\n@tensor f = 2e\nreturn f", "AB", &[54.0]);
    gives("@tensor x[a] := A[a,b]*x[b]", "Ax", &[5.0, 11.0]);
}

#[test]
fn order_is_obeyed_and_cost_tables_yield_to_the_real_sizes() {
    let cost = |options: &str| {
        let source = format!("@tensor {options} r[i] := A[i,j]*B[j,k]*x[k]");
        typed(&source, "A=f64[10,20] B=f64[20,30] x=f64[30]", &Options::default())
            .unwrap()
            .cost()
            .multiply_adds()
    };
    assert_eq!(
        [cost("order=(j,k)"), cost("order=(k,j)"), cost("opt=(j=>χ^2, k=>χ)")],
        [6300.0, 800.0, 800.0]
    );
}

#[test]
fn names_from_julia() {
    let (a, x) = (real(&[2, 2], &[1.0, 2.0, 3.0, 4.0]), real(&[2], &[1.0, 2.0]));
    for (written, key) in [
        ("env.C[n + 1]", "env.C[n+1]"),
        ("(Ts[n])", "Ts[n]"),
        ("g[occ,:,1:m]", "g[occ, :, 1:m]"),
        ("shift(A, 2; inv = false)", "shift(A,2;inv=false)"),
        ("st[1].T", "st[1].T"),
        ("v!X", "v!X"),
        ("∂A₁′´", "∂A₁′´"),
        ("τ", "τ"),
    ] {
        check(&format!("r[i] := {written}[i,j]*x[j]"), &[(key, &a), ("x", &x)], &[5.0, 11.0]);
        check(&format!("{written}[i,j] -= x[i]*x[j]"), &[(key, &a), ("x", &x)], &[0.0, 0.0, 1.0, 0.0]);
    }
}

#[test]
fn the_adjoint_swaps_the_sides() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (u, m) = (whole(&mut rng, DType::C128, &[2, 3, 4]), whole(&mut rng, DType::C128, &[2, 3]));
    let operands: [(_, &dyn AsOperand); 3] = [("U", &u), ("M", &m), ("z", &c128::new(1.0, 2.0))];
    for (short, long) in [
        ("[a b c] := U'[a; b c]", "[a b c] := conj(U[b c a])"),
        ("[a b c] := adjoint(U)[a b; c]", "[a b c] := conj(U[c a b])"),
        ("[a b c] := U''[a; b c] + conj(U)[a b c]", "[a b c] := U[a b c] + conj(U[a b c])"),
        ("[a b] := z' * M'[a, b]", "[a b] := conj(z * M[b, a])"),
    ] {
        check(short, &operands, &values(&run(long, &operands, Engine::Interpreter)));
    }
}

#[test]
fn a_crossing_swaps_two_lines() {
    gives("@plansor C[-1; -2] := A[1 2] * τ[-1 -2; 1 2]", "A", &[1.0, 3.0, 2.0, 4.0]);
    gives("@planar C[-1; -2] := A[1 2] * conj(τ[3 4; 1 2]) * τ[-1 -2; 3 4]", "A", &[1.0, 2.0, 3.0, 4.0]);
    assert!(error("@planar C[-1 -2; -3] := x[1] * τ[-1 -2; 1 -3]").contains("touches no tensor"));
}

#[test]
pub fn scalars() {
    gives("r[i] := (1//2)*x[i] + 4\\x[i] + 2x[i] - 2^-2*x[i] + (-1)^3*x[i]", "x", &[1.5, 3.0]);
    gives("r[i] := x[i]/sqrt(tensorscalar(x[i]*x[i]) - 1)", "x", &[0.5, 1.0]);
    gives("s = -tensorscalar(x[i]*y[i])^2 + 3", "xy", &[2.0]);
}

#[test]
pub fn functions_agree_with_the_standard_library() {
    type Reference = fn(c128) -> c128;
    let functions: [(&str, Reference); 19] = [
        ("inv(z[i])", |z| z.inv()),
        ("sqrt(z[i])", c128::sqrt),
        ("exp(z[i])", c128::exp),
        ("log(z[i])", c128::ln),
        ("sin(z[i])", c128::sin),
        ("cos(z[i])", c128::cos),
        ("tan(z[i])", c128::tan),
        ("sinh(z[i])", c128::sinh),
        ("cosh(z[i])", c128::cosh),
        ("tanh(z[i])", c128::tanh),
        ("cis(π*z[i])", |z| (c128::I * std::f64::consts::PI * z).exp()),
        ("abs(-z[i])", |z| z.norm().into()),
        ("abs2(z[i])", |z| z.norm_sqr().into()),
        ("sign(-z[i])", |z| -z / z.norm()),
        ("real(z[i])", |z| z.re.into()),
        ("imag(z[i])", |z| z.im.into()),
        ("z[i]^5", |z| z.powi(5)),
        ("z[i]^-2", |z| z.powi(-2)),
        ("z[i]^0.3", |z| z.powf(0.3)),
    ];
    let complex = Tensor::from_slice(&[2], &[c128::new(0.5, -1.25), c128::new(-2.0, 0.75)]).unwrap();
    for ((text, function), z) in
        functions.iter().flat_map(|f| [(f, real(&[2], &[0.5, 2.0])), (f, complex.clone())])
    {
        let expected: Vec<c128> = values(&z).into_iter().map(function).collect();
        for engine in crate::support::engines() {
            assert_close(&values(&run(&format!("[i] := {text}"), &[("z", &z)], engine)), &expected, 1e-14);
        }
    }
}

#[test]
fn powers_group_from_the_right() {
    check("x^2^3 + x^-1^2", &[("x", &2.0)], &[256.5]);
}

#[test]
pub fn division_is_division() {
    // Multiplying by the reciprocal would be off: by a unit for 49 in double precision, and for 41 in single.
    for (dtype, n) in [(DType::F64, 49), (DType::F32, 41)] {
        let x = real(&[2], &[n.into(), (2 * n).into()]).cast(dtype).unwrap();
        let divisors = filled(dtype, &[2], n.into());
        check(&format!("[i] := x[i]/{n}"), &[("x", &x)], &[1.0, 2.0]);
        check("[i] := x[i]/n", &[("x", &x), ("n", &n)], &[1.0, 2.0]);
        check("[i] := x[i]/d[i]", &[("x", &x), ("d", &divisors)], &[1.0, 2.0]);
    }
}

/// The reciprocal of a subnormal number is infinite. Only our own kernels promise to keep such numbers.
#[test]
fn subnormal_numbers_divide() {
    let tiny = real(&[2], &[1e-310, 3e-310]);
    for engine in [Engine::Interpreter, Engine::Direct, Engine::Pjrt(tensorhlo::Target::Cpu)] {
        let result = |source| values(&run(source, &[("t", &tiny)], engine));
        assert_eq!(result("[i] := t[i]/t[i]"), [c128::ONE; 2]);
        assert_close(&result("[i] := t[i]/sum(k; t[k])"), &[0.25.into(), 0.75.into()], 1e-12);
    }
}

#[test]
pub fn for_chemists() {
    gives("C[i,j] := B[j,i]/A[i,j]", "AB", &[0.0, 1.0, 1.0 / 3.0, 1.25]);
    gives("C[i,j] := A[i,j]/x[j]", "Ax", &[1.0, 1.0, 3.0, 2.0]);
    gives("D[i,a] := outersum(x[i] - 2y[a] + 0.5)", "xy", &[-4.5, 3.5, -3.5, 4.5]);
    gives("C[i,j] := antisym(i j; A[i,k]*B[k,j])", "AB", &[0.0, 3.0, -3.0, 0.0]);
    let t = whole(&mut fastrand::Rng::with_seed(2), DType::F64, &[3, 3, 4, 4]);
    let spelled = run(
        "[i,j,a,b] := t[i,j,a,b] - t[j,i,a,b] - t[i,j,b,a] + t[j,i,b,a]",
        &[("t", &t)],
        Engine::Interpreter,
    );
    check("[i,j,a,b] := antisym(i j, a b; t[i,j,a,b])", &[("t", &t)], &values(&spelled));
}

#[test]
pub fn water_from_its_orbital_energies() {
    let mut water =
        tensorhlo::NumpyFile::open_npz(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/water/water.npz"))
            .unwrap();
    let [co, cv, eri, eps] = ["Co", "Cv", "eri", "eps"].map(|name| water.read(name).unwrap());
    let (eo, ev) = (eps.slice(ndarray::s![..5]).unwrap(), eps.slice(ndarray::s![5..]).unwrap());
    let source = "g[i,a,j,b] := Co[p,i]*Cv[q,a]*eri[p,q,r,s]*Co[r,j]*Cv[s,b]
                  t[i,a,j,b] := g[i,a,j,b] / outersum(εo[i] + εo[j] - εv[a] - εv[b])
                  e = t[i,a,j,b] * (g[i,a,j,b] + antisym(a b; g[i,a,j,b]))";
    for engine in crate::support::engines() {
        let energy =
            run(source, &[("Co", &co), ("Cv", &cv), ("eri", &eri), ("εo", &eo), ("εv", &ev)], engine);
        assert_eq!(format!("{energy:.12}"), "-0.128868594677");
    }
}
