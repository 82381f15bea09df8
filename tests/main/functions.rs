//! Each scalar function over its whole range, and its slope.

use std::f64::consts::FRAC_PI_2;

use tensorhlo::{DType, Engine, Number, Options, Target, Tensor, Type, c128, tensor};

use crate::support::{engines, execute, on_every_engine, options, program_with, real, run, values};

/// The error that is allowed, in units of the type's ε.
const FEW: f64 = 6.0;

const INFINITY: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// What the tests need to know of a floating-point type.
#[derive(Clone, Copy)]
struct Format {
    dtype: DType,
    epsilon: f64,
    least_normal: f64,
    largest: f64,
}

impl Format {
    fn of(dtype: DType) -> Self {
        let (epsilon, least_normal, largest) = match dtype {
            DType::F16 => (2f64.powi(-10), 2f64.powi(-14), 65504.0),
            DType::BF16 => (2f64.powi(-7), f32::MIN_POSITIVE.into(), 3.38e38),
            DType::F32 | DType::C64 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into(), f32::MAX.into()),
            _ => (f64::EPSILON, f64::MIN_POSITIVE, f64::MAX),
        };
        Self { dtype, epsilon, least_normal, largest }
    }

    fn vector(self, elements: &[c128]) -> Tensor {
        let numbers = elements.iter().copied().map(Number::Complex);
        Tensor::from_numbers(&Type::new(self.dtype, &[elements.len()]), numbers).unwrap()
    }

    /// XLA takes subnormal numbers for 0.
    fn is_lost(self, z: c128, engine: Engine) -> bool {
        !keeps_subnormals(engine) && [z.re, z.im].iter().any(|x| *x != 0.0 && x.abs() < self.least_normal)
    }

    fn is_near(self, found: c128, expected: c128, engine: Engine) -> bool {
        let floor = self.least_normal * if keeps_subnormals(engine) { self.epsilon } else { 1.0 };
        let size = expected.re.abs().max(expected.im.abs());
        (found - expected).norm() <= FEW * (self.epsilon * size).max(floor)
    }
}

fn keeps_subnormals(engine: Engine) -> bool {
    matches!(engine, Engine::Direct | Engine::Interpreter | Engine::Pjrt(Target::Cpu))
}

/// A line of `tests/data/functions.txt`, which `tests/tools/functions.py` computes with mpmath.
struct Reference {
    expression: &'static str,
    dtype: DType,
    argument: c128,
    value: c128,
    slope: Option<c128>,
}

fn references() -> Vec<Reference> {
    let number = |word: &str| {
        let (re, im) = word.split_once(',').unwrap_or((word, "0"));
        c128::new(re.parse().unwrap(), im.parse().unwrap())
    };
    let reference = |line: &'static str| {
        let words = Vec::from_iter(line.split(' '));
        Reference {
            expression: words[0],
            dtype: if words[1].contains(',') { DType::C128 } else { DType::F64 },
            argument: number(words[1]),
            value: number(words[2]),
            slope: words.get(3).copied().map(number),
        }
    };
    include_str!("../data/functions.txt").lines().map(reference).collect()
}

/// The results of the expression in `x`, element by element.
fn evaluate(expression: &str, x: &Tensor, options: &Options, engine: Engine) -> Vec<Vec<c128>> {
    let source =
        format!("y[k] := {}", expression.replace("exp", "E").replace('x', "x[k]").replace('E', "exp"));
    let program = program_with(&source, &[("x", x)], options).unwrap();
    execute(&program, &[("x", x)], engine).iter().map(values).collect()
}

#[test]
pub fn values_and_slopes_agree_with_mpmath() {
    let (references, mut wrong) = (references(), Vec::new());
    assert!(references.len() > 200);
    let both_modes = options(|o| (o.grad, o.jvp) = (Some(Vec::new()), Some(Vec::new())));
    for rows in references.chunk_by(|a, b| (a.expression, a.dtype) == (b.expression, b.dtype)) {
        let format = Format::of(rows[0].dtype);
        let x = format.vector(&Vec::from_iter(rows.iter().map(|row| row.argument)));
        for engine in engines() {
            let results = evaluate(rows[0].expression, &x, &both_modes, engine);
            for (k, row) in rows.iter().enumerate().filter(|(_, row)| !format.is_lost(row.argument, engine)) {
                // The gradient is the conjugate of the slope, and is real for a real argument.
                let gradient = row
                    .slope
                    .map(|slope| if row.dtype == DType::F64 { slope.re.into() } else { slope.conj() });
                let checks = [("value", Some(row.value)), ("gradient", gradient), ("tangent", row.slope)];
                for ((what, expected), found) in checks.into_iter().zip(&results) {
                    if let Some(expected) = expected.filter(|z| !format.is_near(found[k], *z, engine)) {
                        let Reference { expression, argument, .. } = row;
                        let found = found[k];
                        wrong.push(format!(
                            "{what} of {expression} at {argument:e} on {engine:?}: {found:e}, not {expected:e}"
                        ));
                    }
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// The test above vouches for double precision.
#[test]
pub fn narrow_types_agree_with_double_precision() {
    let names = "sqrt exp log inv sin cos tan sinh cosh tanh cis abs abs2 sign real imag".split(' ');
    let mut expressions = Vec::from_iter(names.map(|name| format!("{name}(x[k])")));
    expressions.extend(["x[k]^(-3)", "x[k]^1.5", "conj(x[k])/x[k]"].map(String::from));
    let statements = expressions.iter().enumerate().map(|(n, text)| format!("y{n}[k] := {text}\n"));
    let results = Vec::from_iter((0..expressions.len()).map(|n| format!("y{n}"))).join(", ");
    let source = String::from_iter(statements) + "return " + &results;
    let all = |x: &Tensor, engine| {
        execute(&program_with(&source, &[("x", x)], &Options::default()).unwrap(), &[("x", x)], engine)
    };
    let mut wrong = Vec::new();
    for format in [DType::F16, DType::BF16, DType::F32, DType::C64].map(Format::of) {
        let Format { largest, least_normal, .. } = format;
        let sizes =
            [least_normal / 8.0, 3.0 * least_normal, 1e-4, 0.6, 0.8, FRAC_PI_2, 9.0, largest.ln() + 0.3];
        let sizes = sizes.into_iter().chain([2.0 * largest.sqrt(), 0.9 * largest]);
        let parts = Vec::from_iter(sizes.flat_map(|x| [x, -x]));
        let is_complex = format.dtype == DType::C64;
        let imaginary = if is_complex { &parts[..] } else { &[0.0] };
        let points = parts.iter().flat_map(|re| imaginary.iter().map(|im| c128::new(*re, *im)));
        let x = format.vector(&Vec::from_iter(points));
        let wide = x.cast(if is_complex { DType::C128 } else { DType::F64 }).unwrap();
        let expected = all(&wide, Engine::Direct);
        for engine in engines() {
            for ((text, found), expected) in expressions.iter().zip(all(&x, engine)).zip(&expected) {
                for ((z, found), expected) in values(&x).into_iter().zip(values(&found)).zip(values(expected))
                {
                    let counts = expected.l1_norm() < largest && !format.is_lost(z, engine);
                    if counts && !format.is_near(found, expected, engine) {
                        let dtype = format.dtype;
                        wrong.push(format!(
                            "{text} at {dtype} {z:e} on {engine:?}: {found:e}, not {expected:e}"
                        ));
                    }
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// The values are those of Annex G of C99, to the sign of each zero.
#[test]
pub fn branch_cuts_infinities_and_nan() {
    use std::f64::consts::{FRAC_PI_4, PI};
    let z = c128::new;
    let table: [(&str, &[(c128, c128)]); 10] = [
        (
            "sqrt(x)",
            &[
                (z(-4.0, 0.0), z(0.0, 2.0)),
                (z(-4.0, -0.0), z(0.0, -2.0)),
                (z(-0.0, -0.0), z(0.0, -0.0)),
                (z(NAN, INFINITY), z(INFINITY, INFINITY)),
                (z(-INFINITY, -1.0), z(0.0, -INFINITY)),
                (z(INFINITY, NAN), z(INFINITY, NAN)),
            ],
        ),
        ("sqrt(conj(x))", &[(z(-4.0, 0.0), z(0.0, -2.0)), (z(-4.0, -0.0), z(0.0, 2.0))]),
        (
            "log(x)",
            &[
                (z(-1.0, 0.0), z(0.0, PI)),
                (z(-1.0, -0.0), z(0.0, -PI)),
                (z(-0.0, 0.0), z(-INFINITY, PI)),
                (z(INFINITY, INFINITY), z(INFINITY, FRAC_PI_4)),
                (z(NAN, INFINITY), z(INFINITY, NAN)),
            ],
        ),
        (
            "exp(x)",
            &[
                (z(0.0, -0.0), z(1.0, -0.0)),
                (z(800.0, 0.0), z(INFINITY, 0.0)),
                (z(-INFINITY, NAN), z(0.0, 0.0)),
                (z(INFINITY, 2.0), z(-INFINITY, INFINITY)),
                (z(NAN, 0.0), z(NAN, 0.0)),
                (z(1.0, INFINITY), z(NAN, NAN)),
            ],
        ),
        ("sinh(x)", &[(z(-INFINITY, 0.0), z(-INFINITY, 0.0)), (z(0.0, INFINITY), z(0.0, NAN))]),
        ("cosh(x)", &[(z(-INFINITY, 0.0), z(INFINITY, -0.0)), (z(INFINITY, NAN), z(INFINITY, NAN))]),
        (
            "tanh(x)",
            &[(z(-INFINITY, NAN), z(-1.0, 0.0)), (z(NAN, 0.0), z(NAN, 0.0)), (z(30.0, NAN), z(NAN, NAN))],
        ),
        ("abs(x)", &[(z(NAN, -INFINITY), z(INFINITY, 0.0)), (z(NAN, 0.0), z(NAN, 0.0))]),
        ("sign(x)", &[(z(0.0, 0.0), z(0.0, 0.0)), (z(1.0, -INFINITY), z(0.0, -1.0))]),
        ("inv(x)", &[(z(INFINITY, INFINITY), z(0.0, 0.0)), (z(0.0, 0.0), z(INFINITY, NAN))]),
    ];
    for format in [DType::C64, DType::C128].map(Format::of) {
        for (expression, pairs) in table {
            let (arguments, expected): (Vec<c128>, Vec<c128>) = pairs.iter().copied().unzip();
            let expected = values(&format.vector(&expected));
            for engine in engines() {
                let found = &evaluate(expression, &format.vector(&arguments), &Options::default(), engine)[0];
                // The debug form tells -0 from 0, and no NaN from another.
                assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{expression} on {engine:?}");
            }
        }
    }
}

#[test]
pub fn powers_with_an_operand_as_exponent() {
    let x = real(&[4], &[-2.0, 0.0, 3.0, -INFINITY]);
    let z = Tensor::from_slice(&[2], &[c128::new(1.0, 1.0), c128::ZERO]).unwrap();
    for engine in engines() {
        let power = |x: &Tensor, p: f64| values(&run("y[k] := x[k]^p", &[("x", x), ("p", &p)], engine));
        assert_eq!(power(&x, 3.0), [-8.0, 0.0, 27.0, -INFINITY].map(c128::from));
        assert_eq!(power(&x, 0.0), [c128::ONE; 4]);
        assert!(power(&x, 0.5)[0].is_nan());
        assert_eq!(power(&z, 10.0), [c128::new(0.0, 32.0), c128::ZERO]);
        assert_eq!(power(&z, 0.0), [c128::ONE; 2]);
    }
}

#[test]
pub fn the_hyperbolic_sine_of_an_imaginary_angle_is_its_sine() {
    on_every_engine(|| {
        for angle in [FRAC_PI_2, FRAC_PI_2 + 1e-7, FRAC_PI_2 - 1e-12] {
            let t = real(&[], &[angle]);
            let found: c128 = tensor!(sinh(im * t))?.item()?;
            assert!((found - c128::new(0.0, angle.sin())).norm() < 4e-16, "{found}");
        }
        Ok(())
    });
}

#[test]
pub fn the_curvature_of_tanh_vanishes_far_out() {
    let both_modes = options(|o| (o.grad, o.jvp) = (Some(Vec::new()), Some(Vec::new())));
    for engine in engines() {
        let results = evaluate("tanh(x)", &real(&[2], &[20.0, -800.0]), &both_modes, engine);
        // There, tanh''(x) is -8·exp(-2x) to all digits.
        assert!((results[3][0].re / (-8.0 * (-40f64).exp()) - 1.0).abs() < 1e-14);
        assert_eq!(results[3][1], c128::ZERO);
    }
}

#[test]
pub fn the_norm_of_an_infinite_vector_is_infinite() {
    on_every_engine(|| {
        for format in [DType::F16, DType::F32, DType::F64, DType::C64, DType::C128].map(Format::of) {
            let norm = |first: f64, second: f64| {
                format.vector(&[first.into(), second.into()]).norm().map(|norm| values(&norm)[0].re)
            };
            assert_eq!([norm(INFINITY, 1.0)?, norm(0.0, -INFINITY)?], [INFINITY; 2], "{}", format.dtype);
            assert!(norm(NAN, 1.0)?.is_nan() && norm(NAN, 0.0)?.is_nan());
            assert!((norm(0.3 * format.largest, 0.4 * format.largest)? / format.largest - 0.5).abs() < 1e-3);
        }
        Ok(())
    });
}
