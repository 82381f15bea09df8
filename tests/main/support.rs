//! What the tests share.

use std::cell::Cell;

use proptest::test_runner::{Config, RngSeed, TestRunner};
use tensorhlo::{
    AsOperand, DType, Device, Engine, Notation, Number, OperandType, Options, Program, Result, Tensor, Type,
    c128,
};

pub type Operands<'a> = [(&'a str, &'a dyn AsOperand)];

pub fn real(shape: &[usize], elements: &[f64]) -> Tensor {
    Tensor::from_slice(shape, elements).unwrap()
}

pub fn filled(dtype: DType, shape: &[usize], value: f64) -> Tensor {
    Tensor::from_numbers(&Type::new(dtype, shape), std::iter::repeat(Number::Real(value))).unwrap()
}

/// Small whole numbers, on which the arithmetic of every type is exact.
pub fn whole(rng: &mut fastrand::Rng, dtype: DType, shape: &[usize]) -> Tensor {
    let draw = || Number::Complex(c128::new(rng.i8(-2..=2).into(), rng.i8(-2..=2).into()));
    Tensor::from_numbers(&Type::new(dtype, shape), std::iter::repeat_with(draw)).unwrap()
}

/// Random unitaries on either side of `values`; with `is_hermitian`, one and its adjoint.
pub fn with_spectrum(
    seed: u64,
    dtype: DType,
    [rows, columns]: [usize; 2],
    values: &[f64],
    is_hermitian: bool,
) -> Tensor {
    let basis = |size, seed| {
        tensorhlo::linalg::qr(Tensor::random(dtype, &[size, values.len()], seed).unwrap()).unwrap().0
    };
    let (u, v) = (basis(rows, seed), basis(columns, seed ^ u64::from(!is_hermitian)));
    let s = real(&[values.len()], values).cast(dtype).unwrap();
    tensorhlo::tensor!([i, j] := sum(k; u[i, k] * s[k] * conj(v[j, k]))).unwrap()
}

pub fn diag(values: &[f64]) -> Tensor {
    Tensor::from_diagonal(real(&[values.len()], values)).unwrap()
}

pub fn size(x: Result<Tensor>) -> f64 {
    x.unwrap().norm().unwrap().item().unwrap()
}

/// The slope of `f` along `direction`, to fourth order in the step.
pub fn slope(f: impl Fn(&Tensor) -> Result<Tensor>, a: &Tensor, direction: &Tensor) -> Tensor {
    let at = |t: f64| f(&(a + (t * direction).unwrap()).unwrap()).unwrap();
    let [far_left, left, right, far_right] = [-2e-3, -1e-3, 1e-3, 2e-3].map(at);
    (((8 * (right - left).unwrap()).unwrap() - (far_right - far_left).unwrap()).unwrap() / 12e-3).unwrap()
}

/// The message of an error that must come.
#[track_caller]
pub fn fault<T>(outcome: Result<T>) -> String {
    outcome.err().expect("an error").to_string()
}

pub fn values(tensor: &Tensor) -> Vec<c128> {
    tensor.numbers().unwrap().map(Number::complex).collect()
}

/// Text with `->` is an einsum string.
pub fn notation(source: &str) -> Result<Notation> {
    if source.contains("->") { Notation::einsum(source) } else { Notation::parse(source) }
}

pub fn program(source: &str, operands: &Operands) -> Result<Program> {
    program_with(source, operands, &Options::default())
}

pub fn options(set: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    set(&mut options);
    options
}

pub fn program_with(source: &str, operands: &Operands, options: &Options) -> Result<Program> {
    let types: Vec<_> =
        operands.iter().map(|(name, operand)| (*name, operand.as_operand().unwrap().ty())).collect();
    notation(source)?.program(&types, options)
}

/// The program for operands written as on the command line: `A=f64[2,3] α=number`.
pub fn typed(source: &str, operands: &str, options: &Options) -> Result<Program> {
    let ty = |text: &str| {
        if text == "number" { OperandType::Number(DType::F64) } else { text.parse::<Type>().unwrap().into() }
    };
    let operands: Vec<_> = operands
        .split_whitespace()
        .map(|word| word.split_once('=').unwrap())
        .map(|(n, t)| (n, ty(t)))
        .collect();
    notation(source)?.program(&operands, options)
}

pub fn execute(program: &Program, operands: &Operands, engine: Engine) -> Vec<Tensor> {
    program.load(engine).unwrap().run(&Vec::from_iter(operands.iter().map(|(_, operand)| *operand))).unwrap()
}

pub fn run(source: &str, operands: &Operands, engine: Engine) -> Tensor {
    execute(&program(source, operands).unwrap(), operands, engine).remove(0)
}

/// Equal to within `tolerance` times the largest expected element.
#[track_caller]
pub fn assert_close(actual: &[c128], expected: &[c128], tolerance: f64) {
    let bound = tolerance * expected.iter().map(|z| z.norm()).fold(0.0, f64::max);
    let close =
        actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| (a - b).norm() <= bound);
    assert!(close, "{actual:?} is not {expected:?}");
}

/// `Re Σ conj(a)·b`, over all tensors.
pub fn inner(a: &[Tensor], b: &[Tensor]) -> f64 {
    assert!(a.iter().map(Tensor::ty).eq(b.iter().map(Tensor::ty)));
    a.iter().flat_map(values).zip(b.iter().flat_map(values)).map(|(a, b)| (a.conj() * b).re).sum()
}

/// The name of each operation of the IR but the inputs.
pub fn operations(program: &Program) -> String {
    let text = program.to_string();
    let names = text.lines().filter(|line| line.starts_with('%')).filter_map(|line| line.split(' ').nth(3));
    names.filter(|name| *name != "input").collect::<Vec<_>>().join(" ")
}

thread_local! {
    /// Set while the conformance suite runs a test on this thread.
    pub static DEVICE: Cell<Option<Device>> = const { Cell::new(None) };
}

/// All of the host's, or the one of the conformance suite.
pub fn engines() -> Vec<Engine> {
    DEVICE.get().map_or(Engine::ALL.into(), |device| vec![Engine::Device(device)])
}

/// `engine`, unless the conformance suite has its own.
pub fn or_device(engine: Engine) -> Engine {
    DEVICE.get().map_or(engine, Engine::Device)
}

/// Every engine must give exactly `expected`.
#[track_caller]
pub fn check<T: Into<c128> + Copy>(source: &str, operands: &Operands, expected: &[T]) {
    let expected: Vec<c128> = expected.iter().map(|x| (*x).into()).collect();
    for engine in engines() {
        assert_eq!(values(&run(source, operands, engine)), expected, "{source} on {engine:?}");
    }
}

pub fn on_every_engine(test: impl Fn() -> Result<()>) {
    engines().into_iter().for_each(|engine| engine.scope(&test).unwrap());
}

/// Runs `test` on the same `cases` generators each time. `PROPTEST_CASES` asks for more.
pub fn property(cases: u32, test: impl Fn(&mut fastrand::Rng)) {
    // A device compiles for each case.
    let cases = if DEVICE.get().is_some() { cases.div_ceil(20) } else { cases };
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { cases };
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&proptest::num::u64::ANY, |seed| {
        test(&mut fastrand::Rng::with_seed(seed));
        Ok(())
    });
    outcome.unwrap();
}

/// Compares with a file in `snapshots/`.
#[macro_export]
macro_rules! snapshot {
    ($name:expr, $text:expr) => {
        insta::with_settings!({ snapshot_path => "../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!($name, $text);
        })
    };
}

/// The `code_hlo` command, in the repository's root.
pub fn code_hlo(arguments: &[&str]) -> assert_cmd::Command {
    let mut command = assert_cmd::Command::new(env!("CARGO_BIN_EXE_code_hlo"));
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args(arguments);
    command
}

/// What a command that must succeed prints.
#[track_caller]
pub fn printed(arguments: &[&str]) -> String {
    String::from_utf8(code_hlo(arguments).assert().success().get_output().stdout.clone()).unwrap()
}

/// The message of a command that must exit with `code`, and print no result.
#[track_caller]
pub fn refused(command: &mut assert_cmd::Command, code: i32) -> String {
    String::from_utf8(command.assert().code(code).stdout("").get_output().stderr.clone()).unwrap()
}
