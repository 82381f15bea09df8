//! Derivatives of random programs, and what they cost.

use tensorhlo::{
    AsOperand, DType, Engine, Options, Program, Result, Target, Tensor, c128, hessian, jit, prepare,
    pullback, pushforward,
};

use crate::random_programs::Generator;
use crate::slicing::network;
use crate::snapshot;
use crate::support::{
    Operands, assert_close, execute, inner, operations, options, program_with, property, real, run, typed,
    values, whole,
};
use crate::tensors::random_step;

fn grad(names: &[&str]) -> Options {
    options(|o| o.grad = Some(names.iter().map(|name| name.to_string()).collect()))
}

fn with_seeds<'a>(
    operands: &Operands<'a>,
    names: &'a [String],
    seeds: &'a [Tensor],
) -> Vec<(&'a str, &'a dyn AsOperand)> {
    operands
        .iter()
        .copied()
        .chain(names.iter().zip(seeds).map(|(name, seed)| (name.as_str(), seed as _)))
        .collect()
}

/// `x + step·direction`
fn moved(x: &[Tensor], direction: &[Tensor], step: f64) -> Vec<Tensor> {
    x.iter().zip(direction).map(|(x, d)| (x + (d * step).unwrap()).unwrap()).collect()
}

/// By Richardson's extrapolation of two central differences.
fn differences(function: impl Fn(f64) -> Vec<c128>) -> Vec<c128> {
    let central = |h: f64| {
        Vec::from_iter(
            function(h).iter().zip(function(-h)).map(|(ahead, behind)| (ahead - behind) / (2.0 * h)),
        )
    };
    central(1e-4).iter().zip(central(2e-4)).map(|(fine, coarse)| (4.0 * fine - coarse) / 3.0).collect()
}

#[track_caller]
fn assert_near(actual: &[c128], expected: &[c128]) {
    assert_close(&[actual, &[c128::ONE]].concat(), &[expected, &[c128::ONE]].concat(), 1e-7);
}

/// The data is whole numbers, so the two sides of the adjoint identity must be equal, not merely close.
pub fn random_expressions(cases: u32, engines: &[Engine]) {
    property(cases, |rng| {
        let mut generator = Generator::new(rng, &[DType::F64, DType::C128]);
        let (source, _) = generator.statement();
        let (names, x): (Vec<String>, Vec<Tensor>) = generator.operands.into_iter().unzip();
        let operands = with_seeds(&[], &names, &x);
        let y = run(&source, &operands, Engine::Direct);
        let (cotangent, tangents) = (
            [whole(rng, y.dtype(), y.shape())],
            Vec::from_iter(x.iter().map(|x| whole(rng, x.dtype(), x.shape()))),
        );
        let (cotangent_name, tangent_names) =
            (["cotangent_R".to_owned()], Vec::from_iter(names.iter().map(|name| format!("tangent_{name}"))));
        let (backward, forward) = (
            with_seeds(&operands, &cotangent_name, &cotangent),
            with_seeds(&operands, &tangent_names, &tangents),
        );
        let pull = program_with(&source, &backward, &grad(&[])).unwrap();
        let push = program_with(&source, &forward, &options(|o| o.jvp = Some(Vec::new()))).unwrap();
        let expected = differences(|h| {
            values(&run(&source, &with_seeds(&[], &names, &moved(&x, &tangents, h)), Engine::Direct))
        });
        for &engine in engines {
            let (pulled, pushed) = (execute(&pull, &backward, engine), execute(&push, &forward, engine));
            assert_eq!(
                inner(&cotangent, &pushed[1..]),
                inner(&pulled[1..], &tangents),
                "{engine:?}: {source}"
            );
            assert_eq!((values(&pulled[0]), values(&pushed[0])), (values(&y), values(&y)));
            assert_near(&values(&pushed[1]), &expected);
        }
        let reread = |program: &Program, operands: &Operands| {
            let again = program_with(&program.notation().unwrap(), operands, &Options::default()).unwrap();
            let [first, second] = [program, &again]
                .map(|p| Vec::from_iter(execute(p, operands, Engine::Direct).iter().map(values)));
            assert_eq!(first, second, "{}", program.notation().unwrap());
        };
        reread(&pull, &backward);
        reread(&push, &forward);
    });
}

#[test]
fn random_expressions_on_the_kernels() {
    random_expressions(250, &[Engine::Interpreter, Engine::Direct]);
}

#[test]
fn random_expressions_on_both_targets() {
    random_expressions(40, &[Engine::Pjrt(Target::Cpu), Engine::Pjrt(Target::Portable)]);
}

/// [`random_step`], or a function that is smooth near the data.
fn smooth_step(seed: u64, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let (dtype, positive) = (x.dtype(), || x.abs()? + 1);
    match seed % 20 {
        0 => x.exp()? / 2,
        1 => positive()?.log()?.cast(dtype),
        2 => (x + 9)?.sqrt(),
        3 => x / (y + 9)?,
        4 => x / y.norm()?,
        5 => tensorhlo::tensor!([i, j] := sin(x[i, j]) * cos(y[j, i]) + tanh(x[i, j] / 9)),
        6 => tensorhlo::tensor!([i, j] := (x + 9)?[i, j]^(y[k, k] / 9) / 2),
        7 => tensorhlo::tensor!([i, j] := sign(x[i, j]) * abs2(y[i, j])),
        _ => random_step(seed / 20, x, y),
    }
}

/// A function of two 4x4 matrices that uses every kind of operation on `Tensor`.
fn random_function(rng: &mut fastrand::Rng) -> impl Fn(&[Tensor]) -> Result<Tensor> + use<> {
    let steps: Vec<(u64, usize)> = (1..5).map(|n| (rng.u64(..), rng.usize(..=n))).collect();
    move |x| {
        let mut all = x.to_vec();
        for (seed, other) in &steps {
            // The offset keeps `abs` and `sign` away from 0, where they have no derivative.
            all.push((smooth_step(*seed, &all[all.len() - 1], &all[*other])? + 0.123)?);
        }
        Ok(all.remove(all.len() - 1))
    }
}

#[test]
fn random_functions() {
    property(100, |rng| {
        let (function, dtype) = (random_function(rng), [DType::F64, DType::C128][rng.usize(..2)]);
        let engine =
            [Engine::Direct, Engine::Direct, Engine::Pjrt(Target::Cpu), Engine::Pjrt(Target::Portable)]
                [rng.usize(..4)];
        let mut random =
            || Vec::from_iter((0..2).map(|_| Tensor::random(dtype, &[4, 4], rng.u64(..)).unwrap()));
        let (x, tangent, cotangents) = (random(), random(), random());
        let (_, pushed) = engine.scope(|| pushforward(&function, &x, &tangent, ())).unwrap();
        let (_, pulled) = engine.scope(|| pullback(&function, &x, &cotangents[0], ())).unwrap();
        assert_near(
            &[inner(&cotangents[..1], std::slice::from_ref(&pushed)).into()],
            &[inner(&pulled, &tangent).into()],
        );
        assert_near(&values(&pushed), &differences(|h| values(&function(&moved(&x, &tangent, h)).unwrap())));

        let flat = |all: &[Vec<Tensor>]| Vec::from_iter(all.iter().flatten().flat_map(values));
        let prepared = prepare(&function, &x, ()).unwrap();
        let batch = prepared.pullback(&x, &cotangents, ()).unwrap().1;
        assert_near(&flat(&batch[..1]), &flat(&[pulled]));
        assert_near(
            &flat(&prepared.via_pushforwards().pullback(&x, &cotangents, ()).unwrap().1),
            &flat(&batch),
        );
    });
}

#[test]
fn hessians_are_symmetric_and_are_the_slope_of_the_gradient() {
    property(30, |rng| {
        let (function, engine) = (
            random_function(rng),
            [Engine::Direct, Engine::Pjrt(Target::Cpu), Engine::Pjrt(Target::Portable)][rng.usize(..3)],
        );
        let [x, y, v] = [(); 3].map(|()| Tensor::random(DType::F64, &[4, 4], rng.u64(..)).unwrap());
        let loss = |x: &Tensor| function(&[x.clone(), (x * &y)?])?.norm();
        let matrix = engine.scope(|| hessian(loss, &x, ())).unwrap().2;
        assert_near(
            &values(&tensorhlo::tensor!([k, l, i, j] := matrix[i, j, k, l]).unwrap()),
            &values(&matrix),
        );
        let expected = differences(|h| {
            values(&tensorhlo::gradient(loss, (&x + (&v * h).unwrap()).unwrap(), ()).unwrap())
        });
        assert_near(&values(&tensorhlo::tensor!([i, j] := matrix[i, j, k, l] * v[k, l]).unwrap()), &expected);
        assert_near(&values(&tensorhlo::hvp(loss, &x, &v, ()).unwrap().2), &expected);
    });
}

const RULE: &str = "C[i,j,l] = β*C[i,j,l] + α*conj(A[k,j,i])*B[l,k]";

#[test]
fn the_five_argument_rule() {
    let operands = "A=c128[6,3,2] B=c128[6,6] C=c128[2,3,6] α=c128[] β=c128[]";
    let pull = typed(RULE, &format!("{operands} cotangent_C=c128[2,3,6]"), &grad(&[])).unwrap();
    snapshot!("rule_pullback_ir", pull.to_string());
    snapshot!("rule_pullback_portable", pull.stablehlo(Target::Portable).unwrap().to_string());
    snapshot!("rule_pullback_notation", pull.notation().unwrap());
    let tangents = operands.replace(' ', " tangent_");
    snapshot!(
        "rule_pushforward_ir",
        typed(RULE, &format!("{operands} tangent_{tangents}"), &options(|o| o.jvp = Some(Vec::new())))
            .unwrap()
            .to_string()
    );

    // A·B, ΔA and ΔB are the only real products: Δα and Δβ are dots with what is there.
    let products = pull.cost().steps.iter().filter(|step| step.multiply_adds == 216.0).count();
    assert_eq!((products, operations(&pull).matches("contract").count()), (3, 5));
    // The cotangent is read where it lies, by both.
    assert!(!pull.stablehlo(Target::Portable).unwrap().to_string().contains("transpose %arg5"));
}

#[test]
fn the_five_argument_rule_for_every_mix_of_real_and_complex() {
    let mut rng = fastrand::Rng::with_seed(8);
    for mix in 0..16 {
        let mut random = |bit: usize, shape: &[usize]| {
            whole(&mut rng, if mix >> bit & 1 == 0 { DType::C128 } else { DType::F64 }, shape)
        };
        let [a, b, alpha, beta, c, dc] =
            [(0, &[4, 3, 2][..]), (1, &[5, 4]), (2, &[]), (3, &[]), (4, &[2, 3, 5]), (4, &[2, 3, 5])]
                .map(|(bit, s)| random(bit, s));
        let operands: [(_, &dyn AsOperand); 6] =
            [("A", &a), ("B", &b), ("C", &c), ("α", &alpha), ("β", &beta), ("cotangent_C", &dc)];
        let by_hand = [
            (&a, "[k,j,i] := α * conj(cotangent_C[i,j,l]) * B[l,k]"),
            (&b, "[l,k] := conj(α) * A[k,j,i] * cotangent_C[i,j,l]"),
            (&c, "[i,j,l] := conj(β) * cotangent_C[i,j,l]"),
            (&alpha, "A[k,j,i] * conj(B[l,k]) * cotangent_C[i,j,l]"),
            (&beta, "conj(C[i,j,l]) * cotangent_C[i,j,l]"),
        ];
        let results =
            execute(&program_with(RULE, &operands, &grad(&[])).unwrap(), &operands, Engine::ALL[mix % 4]);
        for (result, (input, formula)) in results[1..].iter().zip(by_hand) {
            let expected = run(formula, &operands, Engine::Interpreter).cast(input.dtype()).unwrap();
            assert_eq!((result.ty(), values(result)), (input.ty(), values(&expected)), "{formula}");
        }
    }
}

#[test]
fn a_gradient_costs_at_most_three_values_and_less_for_one_operand() {
    property(100, |rng| {
        let (source, tensors) = network(rng, DType::F64);
        let (names, x): (Vec<String>, Vec<Tensor>) = tensors.into_iter().unzip();
        let operands = with_seeds(&[], &names, &x);
        let cost =
            |options: &Options| program_with(&source, &operands, options).unwrap().cost().multiply_adds();
        assert!(cost(&grad(&[])) <= 3.0 * cost(&Options::default()), "{source}");
        assert!(cost(&grad(&["0"])) <= 2.0 * cost(&Options::default()), "{source}");
    });
    let chain = |names| {
        operations(
            &typed(
                "s = x[i]*(A[i,j]*(B[j,k]*y[k]))",
                "x=f64[3] A=f64[3,3] B=f64[3,3] y=f64[3]",
                &grad(names),
            )
            .unwrap(),
        )
    };
    assert_eq!(chain(&["x"]), "contract contract contract");
    assert_eq!(chain(&["y"]).matches("contract").count(), 5);
}

#[test]
fn gradients_obey_a_memory_limit() {
    let m = whole(&mut fastrand::Rng::with_seed(9), DType::C128, &[12, 12]);
    let (source, operands) =
        ("s = sum(a b c d; M[a,b]*M[a,c]*conj(M[a,d])*M[b,c]*M[b,d]*M[c,d])", [("M", &m as &dyn AsOperand)]);
    let whole_program = program_with(source, &operands, &grad(&[])).unwrap();
    let sliced = program_with(
        source,
        &operands,
        &options(|o| (o.grad, o.memory_limit) = (Some(Vec::new()), Some(40_000))),
    )
    .unwrap();
    assert!(whole_program.cost().peak_bytes > 80_000.0 && sliced.cost().peak_bytes <= 40_000.0);
    assert!(sliced.cost().multiply_adds() < 1.5 * whole_program.cost().multiply_adds());
    let expected = values(&execute(&whole_program, &operands, Engine::Interpreter)[1]);
    Engine::ALL
        .into_iter()
        .for_each(|engine| assert_eq!(values(&execute(&sliced, &operands, engine)[1]), expected));

    let clique = |m: &Tensor| tensorhlo::tensor!(sum(a b c d; m[a, b] * m[a, c] * conj(m[a, d]) * m[b, c] * m[b, d] * m[c, d]));
    let limited = jit(clique).memory_limit(40_000);
    let slope = jit(|m: &Tensor| tensorhlo::gradient(|m: &Tensor| limited.call(m), m, ()));
    assert!(slope.program(&m).unwrap().cost().slices > 1.0);
    assert_eq!(values(&slope.call(&m).unwrap()), expected);
}

#[test]
fn notation_keeps_the_strong_zero() {
    let operands: [(_, &dyn AsOperand); 3] =
        [("C", &real(&[1], &[f64::NAN])), ("A", &real(&[1], &[1.0])), ("β", &0.0)];
    let text = program_with("C[i] = β*C[i] + A[i]", &operands, &grad(&["A"])).unwrap().notation().unwrap();
    assert_eq!(values(&run(&text, &operands, Engine::Direct)), [c128::ONE]);
}

#[test]
fn edge_points() {
    let slope = |source: &str, x: Tensor| {
        let operands: [(_, &dyn AsOperand); 1] = [("x", &x)];
        values(&execute(&program_with(source, &operands, &grad(&[])).unwrap(), &operands, Engine::Direct)[1])
    };
    assert_eq!(slope("abs(x)^2", Tensor::new(c128::new(3.0, 4.0)).unwrap()), [c128::new(6.0, 8.0)]);
    assert_eq!(slope("abs2(x)", Tensor::new(c128::new(1.0, 2.0)).unwrap()), [c128::new(2.0, 4.0)]);
    assert_eq!(slope("abs(x) + x^2.5 + 0^(x + 1) + x^0", real(&[], &[0.0])), [c128::ZERO]);
}
