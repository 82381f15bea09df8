//! The forward rule of each operation.

use std::collections::{BTreeSet, HashSet};

use foldhash::HashMap;

use super::kinks;
use super::linalg::Spectra;
use super::marks::Custom;
use super::transpose::{self, Link};
use crate::Result;
use crate::ir::{Builder, Decomposed, Factor, Function, Mark, Node, Op, Scale, Term, Value};
use crate::trace::Recording;
use crate::types::{Kind, Number};

pub(super) struct Jvp<'a> {
    pub(super) recording: &'a mut Recording,
    pub(super) tangents: HashMap<Value, Value>,
    pub(super) spectra: Spectra,
    /// If the result is going to be transposed: the calls of functions whose pullback the user has given.
    pub(super) links: Option<&'a mut Vec<Link>>,
    /// For each such call, the tangents of its outputs.
    calls: HashMap<Custom, Vec<Option<Value>>>,
    /// See [`kinks::divisors`].
    pub(super) divisors: HashSet<Value>,
    /// How many levels of kinks get their missing terms.
    pub(super) nesting: usize,
    /// A magnitude that is 0 grows whichever way its argument moves, so the tangents are not linear in the seeds.
    pub(super) is_one_sided: bool,
}

/// The values that `y` needs, without the work that only checks an earlier derivative.
pub(super) fn differentiated(builder: &Builder, y: &[Value]) -> BTreeSet<Value> {
    builder.ancestors(y.iter().copied(), |value| matches!(builder.node(value).op, Op::Marked(Mark::Check, _)))
}

impl<'a> Jvp<'a> {
    /// `x` may be any values. One that is computed has its tangent added to that which it gets from its operands.
    pub fn new(
        recording: &'a mut Recording,
        x: &[Value],
        tangents: &[Value],
        links: Option<&'a mut Vec<Link>>,
    ) -> Self {
        Self {
            recording,
            tangents: x.iter().copied().zip(tangents.iter().copied()).collect(),
            spectra: Spectra::default(),
            links,
            calls: HashMap::default(),
            divisors: HashSet::new(),
            nesting: kinks::NESTING,
            is_one_sided: false,
        }
    }

    pub(super) fn nesting(self, nesting: usize) -> Self {
        Self { nesting, ..self }
    }

    pub(super) fn one_sided(self) -> Self {
        Self { is_one_sided: true, ..self.nesting(0) }
    }

    /// The tangents of `y`.
    pub fn run(&mut self, y: &[Value]) -> Result<Vec<Option<Value>>> {
        let needed = differentiated(&self.recording.builder, y);
        self.run_on(needed, y)
    }

    /// The same, where the ancestors of `y` other than `needed` are known not to move.
    pub(super) fn run_on(&mut self, needed: BTreeSet<Value>, y: &[Value]) -> Result<Vec<Option<Value>>> {
        self.divisors = kinks::divisors(&self.recording.builder, &needed);
        self.spectra.needed = needed.clone();
        for value in needed {
            let builder = &mut self.recording.builder;
            builder.follow_own(value);
            let node = kinks::without_squared_abs(builder, builder.node(value).clone());
            let mut tangent = match self.spectral(value, &node) {
                Some(tangent) => tangent,
                None => self.plain(value, &node)?,
            };
            if let (Some(_), Some(seed)) = (tangent, self.tangent(value)) {
                tangent = total(&mut self.recording.builder, [tangent, Some(seed)]);
            }
            self.tangents.extend(tangent.map(|tangent| (value, tangent)));
            self.follow_bonds(value);
        }
        let mut tangents = Vec::from_iter(y.iter().map(|value| self.tangent(*value)));
        if self.nesting > 0 {
            for (tangent, missing) in tangents.iter_mut().zip(self.kink_terms(y)?) {
                *tangent = total(&mut self.recording.builder, [*tangent, missing]);
            }
        }
        Ok(tangents)
    }

    pub(super) fn tangent(&self, value: Value) -> Option<Value> {
        self.tangents.get(&value).copied()
    }

    /// By the rule that knows nothing of spectra.
    fn plain(&mut self, value: Value, node: &Node) -> Result<Option<Value>> {
        let moves = node.op.operands().iter().any(|operand| self.tangents.contains_key(operand));
        if !moves || node.ty.dtype.kind() == Kind::Integer {
            return Ok(None);
        }
        let guarded = self.losing_blocks(node);
        let usual = Vec::from_iter(guarded.iter().map(|(operand, _)| (*operand, self.tangents[operand])));
        self.tangents.extend(guarded);
        let tangent = self.node(value, node);
        self.tangents.extend(usual);
        tangent
    }

    fn node(&mut self, value: Value, Node { op, ty }: &Node) -> Result<Option<Value>> {
        let (tangents, builder) = (&self.tangents, &mut self.recording.builder);
        let of = |factor: &Factor| Some(Factor { value: *tangents.get(&factor.value)?, ..factor.clone() });
        Ok(match op {
            // Linear in all their operands together.
            Op::Convert(_)
            | Op::Trace(_)
            | Op::Embed(..)
            | Op::Reshape(_)
            | Op::Slice(..)
            | Op::Insert(..)
            | Op::Concatenate(..) => {
                let op = op.map_operands(|x| {
                    tangents.get(&x).copied().unwrap_or_else(|| builder.filled_like(Number::ZERO, x))
                });
                Some(builder.push(op, ty.clone()))
            }
            Op::Add(terms) => {
                let of_factor = |term: &Term| Some(Term { factor: of(&term.factor)?, ..*term });
                let of_scale = |term: &Term| {
                    let scale = Scale { value: *tangents.get(&term.scale?.value)?, strong_zero: false };
                    Some(Term { scale: Some(scale), ..term.clone() })
                };
                Some(
                    builder.sum(
                        terms.iter().flat_map(|term| [of_factor(term), of_scale(term)]).flatten().collect(),
                    ),
                )
            }
            Op::Contract([a, b]) => {
                let pairs = [of(a).map(|da| [da, b.clone()]), of(b).map(|db| [a.clone(), db])];
                let parts = pairs.map(|pair| pair.map(|pair| builder.push(Op::Contract(pair), ty.clone())));
                total(builder, parts)
            }
            Op::Blocks(blocks) => {
                let parts = [0, 1].map(|k| {
                    let mut moved = blocks.clone();
                    let operand = &mut moved.operands.get_mut(k)?.0;
                    *operand = *tangents.get(operand)?;
                    Some(builder.push(Op::Blocks(moved), ty.clone()))
                });
                total(builder, parts)
            }
            Op::Marked(Mark::Norm, operands) => self.norm(value, operands[0], operands[1]),
            Op::Map(function, operands) => {
                let [x, y] = [operands[0], operands[operands.len() - 1]];
                let [dx, dy] = [x, y].map(|operand| tangents.get(&operand).copied());
                let tangent = map(builder, *function, [x, y], value, [dx, dy]);
                match dx {
                    Some(dx) if *function == Function::Abs => {
                        let growth = self.growth_from_zero(value, dx);
                        total(&mut self.recording.builder, [tangent, growth])
                    }
                    _ => tangent,
                }
            }
            Op::Linalg(linalg) => self.routine(value, linalg),
            // Its routine has entered the tangent.
            Op::Result(..) => None,
            _ if let Some((decomposed, piece)) = Decomposed::of(op) => self.piece(value, decomposed, piece),
            Op::Marked(Mark::Stop | Mark::Check, _) => None,
            Op::Marked(Mark::Instead, operands) => self.tangent(operands[1]),
            Op::Marked(Mark::Custom { .. }, operands) => {
                let call = Custom::of(op);
                let k = call.outputs.iter().position(|output| *output == operands[0]).unwrap_or_default();
                if !self.calls.contains_key(&call) {
                    let tangents = self.custom(&call)?;
                    self.calls.insert(call.clone(), tangents);
                }
                // The rule covers the arguments. What the function captured is differentiated as usual.
                let parts = [self.calls[&call][k], self.tangent(operands[0])];
                total(&mut self.recording.builder, parts)
            }
            Op::Marked(_, operands) => self.tangent(operands[0]),
            // `Largest` is only ever a scale that cancels.
            Op::Input(_) | Op::Constant(_) | Op::Largest(_) => None,
            Op::Repeat(_) | Op::Smallest(_) => {
                unreachable!("slices and exponents come after differentiation")
            }
        })
    }

    /// Only the transpose of this map is known.
    fn custom(&mut self, call: &Custom) -> Result<Vec<Option<Value>>> {
        let inputs: Vec<Option<Value>> = call.inputs.iter().map(|input| self.tangent(*input)).collect();
        if inputs.iter().all(Option::is_none) {
            return Ok(vec![None; call.outputs.len()]);
        }
        let unknowns = self.recording.unknowns_like(&call.outputs);
        if let Some(links) = &mut self.links {
            links.push(Link { call: call.clone(), inputs, outputs: unknowns.clone() });
            return Ok(unknowns.into_iter().map(Some).collect());
        }
        // The transpose of the pullback is the pushforward.
        let pulled = call.pull_back(self.recording, &unknowns)?;
        let seeds: Vec<_> =
            pulled.into_iter().zip(inputs).filter_map(|(pulled, tangent)| Some((pulled, tangent?))).collect();
        transpose::run(self.recording, &unknowns, &seeds, &[])
    }
}

pub(super) fn total(builder: &mut Builder, parts: [Option<Value>; 2]) -> Option<Value> {
    let parts = Vec::from_iter(parts.into_iter().flatten().map(|part| (Number::ONE, part)));
    (!parts.is_empty()).then(|| builder.combine(&parts))
}

/// The tangent of `result = function(x, y)`.
pub(super) fn map(
    b: &mut Builder,
    function: Function,
    [x, y]: [Value; 2],
    result: Value,
    [dx, dy]: [Option<Value>; 2],
) -> Option<Value> {
    let one = b.filled_like(Number::ONE, x);
    let minus = |b: &mut Builder, x, y| b.combine(&[(Number::ONE, x), (-Number::ONE, y)]);
    let times = |b: &mut Builder, number, x| b.combine(&[(number, x)]);
    let slope = match function {
        Function::Divide => {
            let through_y =
                dy.map(|dy| b.multiply(result, dy)).map(|product| times(b, -Number::ONE, product));
            return total(b, [dx, through_y]).map(|numerator| b.map(Function::Divide, &[numerator, y]));
        }
        Function::Power => {
            let through_x = dx.map(|dx| {
                // The slope of `x⁰` at 0 must not be `0·∞`. Elsewhere a variable exponent stays, for the next derivative.
                let exponent = if let Op::Constant(_) = b.node(y).op {
                    nonzero(b, y)
                } else {
                    let [x_is_zero, y_is_zero] = [x, y].map(|operand| is_zero(b, operand));
                    let both = b.multiply(x_is_zero, y_is_zero);
                    b.combine(&[(Number::ONE, y), (Number::ONE, both)])
                };
                let lower = minus(b, exponent, one);
                let power = b.map(Function::Power, &[x, lower]);
                let slope = b.multiply(y, power);
                b.multiply(slope, dx)
            });
            let through_y = dy.map(|dy| {
                let base = nonzero(b, x);
                let log = b.map(Function::Log, &[base]);
                let slope = b.multiply(result, log);
                b.multiply(slope, dy)
            });
            return total(b, [through_x, through_y]);
        }
        Function::Sqrt => {
            let twice = times(b, Number::Integer(2), result);
            return Some(b.map(Function::Divide, &[dx?, twice]));
        }
        Function::Log => return Some(b.map(Function::Divide, &[dx?, x])),
        Function::Imag => return Some(b.map(Function::Imag, &[dx?])),
        Function::Sign if !b.ty(x).dtype.is_complex() => return None,
        // Both split the tangent along and across `x`.
        Function::Abs | Function::Sign => {
            let (dtype, sign) = (b.ty(x).dtype, b.map(Function::Sign, &[x]));
            let direction = if function == Function::Abs {
                b.marked(Mark::Direction, vec![sign, x, result])
            } else {
                sign
            };
            let conj = b.conj(direction);
            let turned = b.multiply(conj, dx?);
            if function == Function::Abs {
                return Some(b.convert(turned, dtype.real()));
            }
            let (across, size) = (b.map(Function::Imag, &[turned]), b.map(Function::Abs, &[x]));
            let size = nonzero(b, size);
            let angle = b.map(Function::Divide, &[across, size]);
            let (angle, direction) =
                (b.convert(angle, dtype), times(b, Number::Complex(crate::c128::I), sign));
            return Some(b.multiply(direction, angle));
        }
        Function::Exp => result,
        Function::Sin => b.map(Function::Cos, &[x]),
        Function::Cos => {
            let sin = b.map(Function::Sin, &[x]);
            times(b, -Number::ONE, sin)
        }
        // Far from the real axis `1 + tan²` cancels, and `sech²(iz)` does not.
        Function::Tan if b.ty(x).dtype.is_complex() => {
            let turned = times(b, Number::Complex(crate::c128::I), x);
            let secant = b.map(Function::Sech, &[turned]);
            b.multiply(secant, secant)
        }
        Function::Tan => {
            let square = b.multiply(result, result);
            b.combine(&[(Number::ONE, one), (Number::ONE, square)])
        }
        Function::Sinh => b.map(Function::Cosh, &[x]),
        Function::Cosh => b.map(Function::Sinh, &[x]),
        Function::Tanh => {
            let sech = b.map(Function::Sech, &[x]);
            b.multiply(sech, sech)
        }
        Function::Sech => {
            let tanh = b.map(Function::Tanh, &[x]);
            let product = b.multiply(result, tanh);
            times(b, -Number::ONE, product)
        }
        Function::Maximum | Function::Minimum => unreachable!("exponents come after differentiation"),
    };
    Some(b.multiply(slope, dx?))
}

/// `x`, with 1 for 0.
pub(super) fn nonzero(b: &mut Builder, x: Value) -> Value {
    let mask = is_zero(b, x);
    b.combine(&[(Number::ONE, x), (Number::ONE, mask)])
}

/// 1 where `x` is 0, and 0 elsewhere.
pub(super) fn is_zero(b: &mut Builder, x: Value) -> Value {
    // Without this mark, the next derivative would take the steps below for kinks.
    let constant = b.marked(Mark::Stop, vec![x]);
    let (one, sign) = (b.filled_like(Number::ONE, x), b.map(Function::Sign, &[constant]));
    let size = b.map(Function::Abs, &[sign]);
    // For a complex `x`, rounding leaves the size of the sign near 1.
    let rounded = b.map(Function::Sign, &[size]);
    let rounded = b.convert(rounded, b.ty(x).dtype);
    b.combine(&[(Number::ONE, one), (-Number::ONE, rounded)])
}
