//! Other tools load what is printed: JAX, IREE and MLIR.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use assert_cmd::Command;
use tensorhlo::{
    DType, Engine, Module, Notation, NumpyFile, OperandType, Options, Target, Tensor, write_npz,
};

use crate::support::*;

const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools");

/// Where pip has put the tools, on first use.
pub static PYTHONPATH: LazyLock<PathBuf> = LazyLock::new(|| {
    let (folder, requirements) =
        (Path::new(env!("CARGO_TARGET_TMPDIR")), format!("{TOOLS}/requirements.txt"));
    let (home, lock) = (folder.join("python"), std::fs::File::create(folder.join("python.lock")).unwrap());
    lock.lock().unwrap();
    if std::fs::read(home.join("installed")).ok() != std::fs::read(&requirements).ok() {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--upgrade", "-r", &requirements, "--target"])
            .arg(&home)
            .assert()
            .success();
        std::fs::copy(requirements, home.join("installed")).unwrap();
    }
    home
});

/// A module, its operands, and the interpreter's results.
type Case = (Module, Vec<Tensor>, Vec<Tensor>);

/// Between them, these have every operation of the portable target.
fn cases() -> Vec<Case> {
    const CLIQUE: &str = "r[a] := sum(b c d; M[a,b]*M[a,c]*M[a,d]*M[b,c]*M[b,d]*M[c,d])";
    let (plain, grad) = (Options::default(), options(|o| o.grad = Some(Vec::new())));
    let spins = "A=f64[V,V;V] R=f64[V;V]".replace('V', "SU2(0=>1,1=>2)");
    let table = [
        ("s = x[i]*A[i,j]*x[j]", "x=f64[3] A=f64[3,3]", &grad),
        ("s = real(conj(x[i])*A[i,j]*x[j]) / real(conj(x[k])*x[k])", "x=c128[2] A=c128[2,2]", &grad),
        ("d[i] := A[i,i] + T[i,k,k]", "A=f64[3,3] T=f32[3,2,2]", &grad),
        (
            "C[i,j] = β*C[i,j] + conj(A[k,i])*A[k,j] - 2im*A[l,l]*A[j,i]",
            "β=c128[] C=c128[3,3] A=c128[3,3]",
            &plain,
        ),
        ("C[n,i] := A[n,i,k]*B[n,k]", "A=i64[2,3,4] B=i32[2,4]", &plain),
        ("y[i] := exp(x[i])/sqrt(abs(x[i])) + log(x[i]^2)*sin(x[i]) + tanh(x[i])", "x=f64[4]", &grad),
        ("y[i,j] := exp(z[i,j])/outersum(abs(z[i,i]) + real(z[j,j])^2)", "z=c64[2,2]", &plain),
        ("y[i] := sinh(x[i])/3 + cosh(x[i])*tan(x[i]) + (-abs(x[i]))^(p/p + 2)", "x=f64[4] p=f64[]", &plain),
        ("y[i] := sqrt(z[i]) + log(z[i])*tanh(z[i]) + sign(z[i])*sin(z[i])^1.5", "z=c128[4]", &plain),
        ("y[i] := A[i,k]*x[k]", "A=f32[2,9000] x=f32[9000]", &plain),
        ("C[i,j] := 3*A[i,k]*A[j,k]", "A=f16[2,3]", &plain),
        (CLIQUE, "M=f64[6,6]", &options(|o| o.memory_limit = Some(1000))),
        (CLIQUE, "M=f64[6,6]", &options(|o| (o.memory_limit, o.split_exponent) = (Some(1000), true))),
        ("B[c,a;b] := A[a,b;d]*R[d;c]", &spins, &plain),
    ];
    let case = |(source, operands, options): (&str, &str, &Options)| {
        let typed = operands.split(' ').map(|word| word.split_once('=').unwrap());
        let types: Vec<(&str, OperandType)> = typed.map(|(name, ty)| (name, ty.parse().unwrap())).collect();
        let random = |(seed, (_, ty)): (u64, &(&str, OperandType))| match ty {
            OperandType::Symmetric(dtype, structure) => structure.random(*dtype, seed).unwrap(),
            OperandType::Tensor(ty) => Tensor::random(ty.dtype(), ty.shape(), seed).unwrap(),
            other => panic!("{other}"),
        };
        let (program, data) = (
            notation(source).unwrap().program(&types, options).unwrap(),
            Vec::from_iter((0..).zip(&types).map(random)),
        );
        let (module, results) = (
            program.stablehlo(Target::Portable).unwrap(),
            program.load(Engine::Interpreter).unwrap().run(&data).unwrap(),
        );
        let stored = |x: &Tensor| if x.structure().is_some() { x.parameters().unwrap() } else { x.clone() };
        let operands = data.iter().map(stored).chain(module.tables().unwrap()).collect();
        (module, operands, results.iter().map(stored).collect())
    };
    table.map(case).into()
}

fn gives_our_values(tool: &str, print: impl Fn(&Module) -> Vec<u8>) {
    let (folder, cases) = (tempfile::tempdir().unwrap(), cases());
    let path = |k: usize, suffix: &str| folder.path().join(format!("{k}{suffix}"));
    for (k, (module, operands, _)) in cases.iter().enumerate() {
        std::fs::write(path(k, ""), print(module)).unwrap();
        let names = Vec::from_iter((0..operands.len()).map(|i| i.to_string()));
        write_npz(path(k, ".npz"), names.iter().map(String::as_str).zip(operands)).unwrap();
    }
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", &*PYTHONPATH).args([&format!("{TOOLS}/load.py"), tool]);
    python.args((0..cases.len()).map(|k| path(k, ""))).assert().success();
    for (k, (_, _, results)) in cases.iter().enumerate() {
        let mut file = NumpyFile::open_npz(path(k, ".out.npz")).unwrap();
        for (i, expected) in results.iter().enumerate() {
            let found = file.read(&format!("arr_{i}")).unwrap();
            let tolerance = match found.dtype() {
                DType::F16 => 1e-3,
                DType::F32 | DType::C64 => 1e-5,
                _ => 1e-12,
            };
            assert_eq!(found.ty(), expected.ty());
            assert_close(&values(&found), &values(expected), tolerance);
        }
    }
}

#[test]
fn jax_runs_both_forms() {
    gives_our_values("jax", |module| module.to_string().into());
    gives_our_values("jax", |module| module.generic().into());
}

#[test]
fn iree_compiles_and_runs_them() {
    gives_our_values("iree", |module| module.to_string().into());
}

#[test]
fn a_module_names_the_custom_calls_that_it_needs() {
    let source = "Q[i,k], R[k,j] := qr(A[i,j]); s[l] := svd_vals(R[k;j])";
    let module =
        typed(source, "A=f64[3,3]", &Options::default()).unwrap().stablehlo(Target::Portable).unwrap();
    for text in [module.to_string(), module.generic()] {
        assert!(text.contains("// needs the custom calls tensorhlo.qr, tensorhlo.svd\n"), "{text}");
    }
}

/// Names and a file that would end a string, a comment or an element.
fn awkward(folder: &Path) -> tensorhlo::Program {
    let (path, name) = (folder.join("a\"b\\c\n.tensor"), "</text>\"&\\ // x");
    std::fs::write(&path, format!("# first line\n`{name}2` = `{name}`[i,κ] * x[κ] * x[i]")).unwrap();
    let types = [(name, "f64[2,2]".parse().unwrap()), ("x", "f64[2]".parse().unwrap())];
    Notation::read(path).unwrap().program(&types, &options(|o| o.grad = Some(Vec::new()))).unwrap()
}

#[test]
fn names_stay_text_and_locations_point_at_labels() {
    let folder = tempfile::tempdir().unwrap();
    let program = awkward(folder.path());
    let generic = program.stablehlo(Target::Portable).unwrap().generic();
    let products = Vec::from_iter(generic.lines().filter(|line| line.contains("dot_general")));
    assert!(
        products.len() > 2 && products.iter().all(|line| line.contains("a\\22b\\5Cc\\0A.tensor\":2:")),
        "{generic}"
    );
    assert!(generic.contains("loc(\"κ\"(") && generic.contains(".tensor\":2:42))"), "{generic}");
    let check = "import sys, xml.dom.minidom as dom; print(*(t.firstChild.data for t in dom.parse(sys.stdin).getElementsByTagName('text')))";
    let read = Command::new("python3").args(["-c", check]).write_stdin(program.svg()).assert().success();
    assert!(String::from_utf8_lossy(&read.get_output().stdout).contains("</text>\"&"));
}

#[cfg(feature = "mlir")]
mod mlir {
    use tensorhlo::melior::Context;
    use tensorhlo::melior::ir::operation::OperationLike;
    use tensorhlo::melior::ir::{BlockLike, RegionLike};

    use super::*;

    #[test]
    fn jax_runs_the_bytecode() {
        gives_our_values("jax", |module| module.bytecode().unwrap());
        let written = code_hlo(&["--emit=bytecode", "2x", "x=1"]).assert().success();
        assert!(written.get_output().stdout.starts_with(b"ML\xefR"));
    }

    #[test]
    fn the_module_lives_in_the_callers_context_and_has_its_locations() {
        let (context, folder) = (Context::new(), tempfile::tempdir().unwrap());
        let program = awkward(folder.path());
        program.stablehlo(Target::Cpu).unwrap().to_mlir(&context).unwrap();
        let module = program.stablehlo(Target::Portable).unwrap().to_mlir(&context).unwrap();
        assert!(module.context() == context);
        let function = module.body().first_operation().unwrap();
        let first = function.region(0).unwrap().first_block().unwrap().first_operation();
        let all = std::iter::successors(first, |operation| operation.next_in_block());
        assert!(
            all.map(|operation| operation.location().to_string())
                .any(|place| place.ends_with(".tensor\":2:42))"))
        );
    }
}
