//! What the fuzzer checks of any text: it is refused with an error, or else it compiles and runs without a panic.

use tensorhlo::symmetry::{Space, Structure};
use tensorhlo::{AsOperand, DType, Engine, Notation, Options, Program, Target, Tensor};

/// Programs that take more multiply-adds or bytes than this are only compiled.
const SMALL: f64 = 1e5;

/// Returns whether `text` ran. Panics if the compiler does, or if the kernels and the interpreter disagree on types.
pub fn check(text: &str) -> bool {
    let is_einsum = text.contains("->");
    let Ok(notation) = (if is_einsum { Notation::einsum(text) } else { Notation::parse(text) }) else {
        return false;
    };
    let mut operands = operands();
    if is_einsum {
        operands.truncate(text.matches(',').count() + 1);
    } else {
        operands.retain(|(name, _)| notation.names(name));
    }
    let types =
        Vec::from_iter(operands.iter().map(|(name, tensor)| (*name, tensor.as_operand().unwrap().ty())));
    let tensors = Vec::from_iter(operands.into_iter().map(|(_, tensor)| tensor));

    let mut with_gradient = Options::default();
    with_gradient.grad = Some(Vec::new());
    let mut in_slices = Options::default();
    in_slices.memory_limit = Some(200);
    let mut has_run = false;
    for options in [Options::default(), with_gradient, in_slices] {
        let Ok(program) = notation.program(&types, &options) else { continue };
        for target in [Target::Portable, Target::Cpu] {
            assert!(program.stablehlo(target).ok().is_none_or(|module| module.to_string().contains("@main")));
        }
        if is_small(&program) && program.operands().count() == tensors.len() {
            has_run |= runs(&program, &tensors);
        }
    }
    has_run
}

fn operands() -> Vec<(&'static str, Tensor)> {
    let dense = |dtype, shape: &[usize], seed| Tensor::random(dtype, shape, seed).unwrap();
    let leg: Space = "SU2(0 => 2, 1/2 => 1)".parse().unwrap();
    vec![
        ("A", dense(DType::F64, &[3, 3], 0)),
        ("B", dense(DType::F32, &[3, 3], 1)),
        ("T", dense(DType::F64, &[3, 3, 3], 2)),
        ("Z", dense(DType::C128, &[3, 3], 3)),
        ("N", dense(DType::I32, &[3, 3], 4)),
        ("H", dense(DType::F16, &[3], 5)),
        ("x", dense(DType::F64, &[3], 6)),
        ("α", dense(DType::F64, &[], 7)),
        ("S", Structure::new([&leg, &leg], [&leg]).unwrap().random(DType::F64, 8).unwrap()),
    ]
}

fn is_small(program: &Program) -> bool {
    let cost = program.cost();
    let mut types = cost.steps.iter().filter_map(|step| step.result.as_ref());
    cost.multiply_adds() <= SMALL
        && types.all(|ty| ty.shape().iter().map(|n| *n as f64).product::<f64>() <= SMALL)
}

fn runs(program: &Program, operands: &[Tensor]) -> bool {
    let [by_kernels, by_interpreter] = [Engine::Direct, Engine::Interpreter]
        .map(|engine| program.load(engine).and_then(|loaded| loaded.run(operands)));
    match (by_kernels, by_interpreter) {
        (Ok(found), Ok(expected)) => {
            assert!(found.iter().map(Tensor::ty).eq(expected.iter().map(Tensor::ty)));
            true
        }
        // The library turns a panic in a kernel into this error.
        (Err(error), _) if error.to_string().contains("a kernel failed") => panic!("{error}"),
        _ => false,
    }
}

#[test]
fn every_seed_runs_and_no_part_of_one_panics() {
    let seeds = Vec::from_iter(include_str!("../../fuzz/seeds.txt").lines());
    assert!(!seeds.is_empty());
    for seed in seeds {
        assert!(check(seed), "{seed}");
        for (end, _) in seed.char_indices().step_by(3) {
            check(&seed[..end]);
        }
    }
}
