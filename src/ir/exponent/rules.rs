//! What each operation does to mantissas, exponents and losses.

use std::f64::consts::{LN_2, LOG2_E};

use tensorhlo_linalg::Routine;

use super::scaling::{FAR, Range, Split, Splitter, ZERO_EXPONENT, floor};
use crate::ir::{Builder, Function, Node, Op, Program, Repeat, Scale, Term, Value};
use crate::types::{DType, Dims, Number, Type};

impl Splitter {
    /// The results of `program`, given its inputs.
    pub fn run(&mut self, program: &Program, mut values: Vec<Split>) -> Vec<Split> {
        // The new node of each loop and routine, from which its results are read.
        let mut sources = vec![None; program.nodes.len()];
        for (value, node) in program.values().skip(values.len()) {
            self.builder.follow(program, value);
            let Node { op, ty } = node;
            let ty = Type::new(self.mantissa_type(ty.dtype), &ty.shape);
            let operands = Vec::from_iter(op.operands().iter().map(|operand| values[operand.0]));
            let on_mantissas = op.map_operands(|operand| values[operand.0].mantissa);
            let result = match op {
                Op::Input(_) => unreachable!("inputs come first"),
                Op::Constant(number) => {
                    let constant = self.builder.constant(*number, ty);
                    self.split(constant)
                }
                Op::Repeat(repeat) => {
                    sources[value.0] = Some(self.repeat(repeat, &operands));
                    // A loop has no value of its own.
                    values.push(operands[0]);
                    continue;
                }
                Op::Linalg(linalg) => {
                    let (routine, lost) = self.routine(op, &values, ty);
                    sources[value.0] = Some(routine);
                    let result = self.of_routine(routine, lost);
                    match linalg.routine {
                        Routine::Exp => self.after_matrix_exponential(operands[0], result),
                        _ => result,
                    }
                }
                Op::Result(source, k) => {
                    let new_source = sources[source.0].expect("it is a loop or a routine");
                    if let Op::Repeat(_) = program.node(*source).op {
                        self.carried(new_source, *k)
                    } else {
                        let result = self.builder.push(Op::Result(new_source, *k), ty);
                        let lost = self.relative_loss(operands[0].range);
                        self.of_routine(result, lost)
                    }
                }
                Op::Add(terms) => self.add(terms, &values, ty.dtype),
                Op::Contract(_) | Op::Blocks(_) if operands.len() == 2 => {
                    let range = self.product(operands[0].range, operands[1].range, ty.dtype);
                    let mantissa = self.builder.push(on_mantissas, ty);
                    self.normalized(mantissa, range.exponent, range.lost)
                }
                Op::Map(function, _) => self.function(*function, &operands),
                Op::Convert(_) => self.convert(operands[0], ty.dtype),
                Op::Insert(parts, window) => {
                    let (parts, range) = self.aligned(&parts.map(|part| values[part.0]));
                    let mut window = window.clone();
                    window.shifts.iter_mut().for_each(|shift| shift.index = values[shift.index.0].mantissa);
                    Split { mantissa: self.builder.push(Op::Insert([parts[0], parts[1]], window), ty), range }
                }
                Op::Concatenate(_, axis) => {
                    let (parts, range) = self.aligned(&operands);
                    Split { mantissa: self.builder.push(Op::Concatenate(parts, *axis), ty), range }
                }
                // These keep the elements as they are.
                Op::Embed(..) | Op::Reshape(_) | Op::Marked(..) if ty.rank() > 0 => {
                    Split { mantissa: self.builder.push(on_mantissas, ty), ..operands[0] }
                }
                // These scale as their first operand does.
                Op::Embed(..)
                | Op::Reshape(_)
                | Op::Marked(..)
                | Op::Slice(..)
                | Op::Trace(_)
                | Op::Contract(_)
                | Op::Blocks(_)
                | Op::Largest(_)
                | Op::Smallest(_) => {
                    let mantissa = self.builder.push(on_mantissas, ty);
                    self.normalized(mantissa, operands[0].range.exponent, operands[0].range.lost)
                }
            };
            values.push(
                self.perturbed(result, |this, dtype| this.support_of(op, &values, &node.ty.shape, dtype)),
            );
        }
        program.outputs.iter().map(|(_, value)| values[value.0]).collect()
    }

    /// Each operand of the loop becomes the values of its [`Split`].
    fn repeat(&mut self, repeat: &Repeat, operands: &[Split]) -> Value {
        let mut body = Self { builder: Builder::default(), mode: self.mode };
        let round = body.builder.input("round", Type::new(DType::I64, &[]));
        // An index is never split, and nothing reads its range.
        let mut inputs = vec![Split::from_values([round; Split::VALUES])];
        for (operand, name) in operands.iter().zip(&repeat.body.0.inputs[1..]) {
            let suffixes = ["", "_exponent", "_top", "_bottom", "_lost"];
            inputs.push(Split::from_values(std::array::from_fn(|part| {
                let ty = self.builder.ty(operand.values()[part]).clone();
                body.builder.input(&format!("{name}{}", suffixes[part]), ty)
            })));
        }
        let results = body.run(&repeat.body.0, inputs).into_iter().flat_map(Split::values);
        let body = body.builder.finish(results.map(|value| (value.to_string(), value)).collect());
        let operands = operands.iter().copied().flat_map(Split::values).collect();
        self.builder.repeat(Repeat { splits_exponents: true, ..Repeat::new(repeat.count, body, operands) })
    }

    /// A routine needs the values themselves. Returns its node, and the greatest relative loss of an operand.
    fn routine(&mut self, op: &Op, values: &[Split], ty: Type) -> (Value, Value) {
        let mut losses = vec![self.real(ZERO_EXPONENT)];
        let mut op = op.map_operands(|operand| {
            let plain = self.plain(values[operand.0]);
            losses.push(self.relative_loss(plain.range));
            plain.mantissa
        });
        if let Op::Linalg(linalg) = &mut op {
            linalg.more.iter_mut().for_each(|ty| ty.dtype = self.mantissa_type(ty.dtype));
        }
        (self.builder.push(op, ty), self.maximum(&losses))
    }

    /// A `result` whose operands had this relative loss.
    fn of_routine(&mut self, result: Value, relative_loss: Value) -> Split {
        let mut result = self.split(result);
        let size = self.size_of_any(result.range);
        let lost = self.plus(relative_loss, size);
        result.range.lost = self.maximum(&[result.range.lost, lost]);
        result
    }

    /// The `exponential` of `matrix`, with the loss of what has underflowed inside the routine.
    fn after_matrix_exponential(&mut self, matrix: Split, mut exponential: Split) -> Split {
        let Type { dtype, .. } = *self.builder.ty(exponential.mantissa);
        // No eigenvalue exceeds the side of the matrix times its largest element.
        let side = (self.builder.ty(matrix.mantissa).len().max(1) as f64).sqrt();
        let safe = self.real((-floor(dtype) * LN_2 / side).log2());
        let margin = self.linear(&[(1.0, safe), (-1.0, matrix.range.exponent), (-1.0, matrix.range.top)]);
        let size = self.real(floor(dtype));
        exponential.range.lost = self.lost_unless(margin, size, exponential.range.lost);
        exponential
    }

    /// The logarithm of the largest element; that of 1 if all are 0, as they may be because of a loss.
    fn size_of_any(&mut self, range: Range) -> Value {
        let size = self.plus(range.exponent, range.top);
        let is_nonzero = self.offset(size, -ZERO_EXPONENT / 2.0);
        let is_nonzero = self.positive_part(is_nonzero);
        let is_nonzero = self.builder.map(Function::Sign, &[is_nonzero]);
        self.builder.multiply(size, is_nonzero)
    }

    /// The logarithm of the loss over the largest element.
    fn relative_loss(&mut self, range: Range) -> Value {
        let size = self.size_of_any(range);
        self.minus(range.lost, size)
    }

    /// The logarithm of the loss over the smallest element.
    fn worst_relative_loss(&mut self, range: Range) -> Value {
        // If all elements are 0, any loss is too much.
        let smallest = self.minimum(&[range.bottom, range.top]);
        self.linear(&[(1.0, range.lost), (-1.0, range.exponent), (-1.0, smallest)])
    }

    /// The range of the products of two elements. Each factor's loss grows with the other factor.
    fn product(&mut self, a: Range, b: Range, dtype: DType) -> Range {
        let losses = [
            self.linear(&[(1.0, a.lost), (1.0, b.exponent), (1.0, b.top)]),
            self.linear(&[(1.0, b.lost), (1.0, a.exponent), (1.0, a.top)]),
            self.plus(a.lost, b.lost),
        ];
        let range = Range {
            exponent: self.plus(a.exponent, b.exponent),
            top: self.plus(a.top, b.top),
            bottom: self.plus(a.bottom, b.bottom),
            lost: self.maximum(&losses),
        };
        self.after_underflow(range, dtype)
    }

    /// The terms read their factors and scales from `values`.
    pub fn add(&mut self, terms: &[Term], values: &[Split], dtype: DType) -> Split {
        let mut new_terms = terms.to_vec();
        let mut ranges = Vec::new();
        for term in &mut new_terms {
            let Split { mantissa, mut range } = values[term.factor.value.0];
            term.factor.value = mantissa;
            if let Some(scale) = &mut term.scale {
                range = self.product(range, values[scale.value.0].range, dtype);
                scale.value = values[scale.value.0].mantissa;
            }
            let bits = term.coefficient.complex().norm().log2().floor();
            if bits.is_finite() && bits != 0.0 {
                term.coefficient = term.coefficient / Number::Real(bits.exp2());
            }
            if bits != 0.0 && bits < f64::INFINITY {
                range.exponent = self.offset(range.exponent, bits.max(ZERO_EXPONENT));
                range.lost = self.offset(range.lost, bits.max(ZERO_EXPONENT));
            }
            ranges.push(range);
        }
        let exponent = self.maximum(&Vec::from_iter(ranges.iter().map(|range| range.exponent)));
        let mut losses = Vec::new();
        for (term, range) in new_terms.iter_mut().zip(ranges) {
            let (factor, range) = self.raised(range, exponent, dtype);
            term.scale = Some(match term.scale {
                Some(scale) => Scale { value: self.builder.multiply(scale.value, factor), ..scale },
                None => Scale { value: factor, strong_zero: false },
            });
            losses.push(range.lost);
        }
        let (mantissa, lost) = (self.builder.sum(new_terms), self.maximum(&losses));
        self.normalized(mantissa, exponent, lost)
    }

    /// The mantissas of `parts` under one exponent, and the range of them all.
    fn aligned(&mut self, parts: &[Split]) -> (Vec<Value>, Range) {
        let exponent = self.maximum(&Vec::from_iter(parts.iter().map(|part| part.range.exponent)));
        let parts = Vec::from_iter(parts.iter().map(|part| self.with_exponent(*part, exponent)));
        let all = |field: fn(Range) -> Value| Vec::from_iter(parts.iter().map(|part| field(part.range)));
        let range = Range {
            exponent,
            top: self.maximum(&all(|range| range.top)),
            bottom: self.minimum(&all(|range| range.bottom)),
            lost: self.maximum(&all(|range| range.lost)),
        };
        (parts.iter().map(|part| part.mantissa).collect(), range)
    }

    fn convert(&mut self, mut x: Split, dtype: DType) -> Split {
        let own = self.builder.ty(x.mantissa).dtype;
        if dtype.real().size() < own.real().size() {
            x = self.normalized_for(x, dtype);
            x.range = self.after_underflow(x.range, dtype);
        }
        let mantissa = self.builder.convert(x.mantissa, dtype);
        // A real part may be far smaller than its number, and a wider type has room for a larger mantissa.
        if dtype.kind() < own.kind() || dtype.real().size() > own.real().size() {
            return self.normalized(mantissa, x.range.exponent, x.range.lost);
        }
        Split { mantissa, ..x }
    }

    fn function(&mut self, function: Function, operands: &[Split]) -> Split {
        let x = operands[0];
        let of_mantissa = |this: &mut Self, exponent, lost| {
            let mantissa = this.builder.map(function, &[x.mantissa]);
            this.normalized(mantissa, exponent, lost)
        };
        match function {
            Function::Abs | Function::Imag => of_mantissa(self, x.range.exponent, x.range.lost),
            Function::Sqrt => {
                let [exponent, lost] = [x.range.exponent, x.range.lost].map(|log| self.linear(&[(0.5, log)]));
                of_mantissa(self, exponent, lost)
            }
            // An element that was lost had a sign, however small it was.
            Function::Sign => {
                let exponent = self.real(0.0);
                let lost = match self.builder.ty(x.mantissa).rank() {
                    0 => self.worst_relative_loss(x.range),
                    _ => self.offset(x.range.lost, FAR),
                };
                of_mantissa(self, exponent, lost)
            }
            Function::Maximum | Function::Minimum => {
                let (parts, range) = self.aligned(operands);
                let mantissa = self.builder.map(function, &parts);
                self.normalized(mantissa, range.exponent, range.lost)
            }
            Function::Divide => self.divide(x, operands[1]),
            Function::Log => self.log(x),
            Function::Exp => self.exp(x),
            Function::Power => self.power(x, operands[1]),
            Function::Sin
            | Function::Cos
            | Function::Tan
            | Function::Sinh
            | Function::Cosh
            | Function::Tanh
            | Function::Sech => self.of_plain_value(function, x),
        }
    }

    fn divide(&mut self, x: Split, y: Split) -> Split {
        // The numerator is made as large as it and the largest quotient can be.
        let zero = self.real(0.0);
        let smallest_divisor = self.minimum(&[y.range.bottom, zero]);
        let shift = self.minus(smallest_divisor, x.range.top);
        let shift = self.offset(shift, self.max_exponent(x.mantissa));
        let x = self.shifted(x, shift);
        let exponent = self.minus(x.range.exponent, y.range.exponent);
        let top = self.minus(x.range.top, y.range.bottom);
        let bottom = self.minus(x.range.bottom, y.range.top);
        let through_x = self.linear(&[(1.0, x.range.lost), (-1.0, y.range.exponent), (-1.0, y.range.bottom)]);
        let relative = self.worst_relative_loss(y.range);
        let through_y = self.linear(&[(1.0, relative), (1.0, exponent), (1.0, top)]);
        let at_pole = self.lost_at_pole(y);
        let lost = self.maximum(&[through_x, through_y, at_pole]);
        let range =
            self.after_underflow(Range { exponent, top, bottom, lost }, self.builder.ty(x.mantissa).dtype);
        let mantissa = self.builder.map(Function::Divide, &[x.mantissa, y.mantissa]);
        self.normalized(mantissa, exponent, range.lost)
    }

    /// `log(m·2ᵉ) = log m + e·ln 2`, where the mantissa first takes as much of the exponent as it has room for.
    fn log(&mut self, x: Split) -> Split {
        let room = self.max_exponent(x.mantissa) - 4.0;
        let (least, most) = (self.real(-room), self.real(room));
        let least = self.minus(least, x.range.bottom);
        let most = self.minus(most, x.range.top);
        let shift = self.maximum(&[x.range.exponent, least]);
        let shift = self.minimum(&[shift, most]);
        let x = self.shifted(x, shift);
        let log = self.builder.map(Function::Log, &[x.mantissa]);
        let of_exponent = self.linear(&[(LN_2, x.range.exponent)]);
        let sum = self.plus_scalar(log, of_exponent);
        let losses = [self.worst_relative_loss(x.range), self.lost_at_pole(x)];
        let (exponent, lost) = (self.real(0.0), self.maximum(&losses));
        self.normalized(sum, exponent, lost)
    }

    /// `eˣ = e^(x - c)·2^(c/ln 2)`, where `c` is 0 unless the largest result would be out of range or near its low end.
    fn exp(&mut self, x: Split) -> Split {
        let x = self.plain(x);
        let dtype = self.builder.ty(x.mantissa).dtype;
        let greatest = self.greatest_real_part(x.mantissa);
        let reach = dtype.limits().largest_exponent() - 8.0;
        let (least, most) = (self.real(-reach / 8.0), self.real(reach));
        let kept = self.maximum(&[greatest, least]);
        let kept = self.minimum(&[kept, most]);
        // Rounded as the mantissas will round it, so that the same number goes to the exponent.
        let minus_c = self.minus(kept, greatest);
        let minus_c = self.builder.convert(minus_c, dtype.real());
        let minus_c = self.builder.convert(minus_c, DType::F64);
        let argument = self.plus_scalar(x.mantissa, minus_c);
        let real_parts = self.builder.convert(argument, dtype.real());
        let furthest = self.extreme(Op::Largest, real_parts);
        let exponent = self.linear(&[(-LOG2_E, minus_c)]);
        let top = self.linear(&[(LOG2_E, kept)]);
        let bottom = self.linear(&[(-LOG2_E, furthest)]);
        let lost = self.linear(&[(1.0, x.range.lost), (1.0, exponent), (1.0, top)]);
        let range = self.after_underflow(Range { exponent, top, bottom, lost }, dtype);
        let mantissa = self.builder.map(Function::Exp, &[argument]);
        self.normalized(mantissa, exponent, range.lost)
    }

    /// The notation's exponents are scalars, so all elements of `p` are the same.
    fn power(&mut self, x: Split, p: Split) -> Split {
        let (x, p) = (self.plain(x), self.plain(p));
        let dtype = self.builder.ty(x.mantissa).dtype;
        let real_p = self.greatest_real_part(p.mantissa);
        let rising = self.positive_part(real_p);
        let falling = self.minus(real_p, rising);
        let smallest = self.clamped(x.range.bottom, FAR);
        let [top, bottom] = [[x.range.top, smallest], [smallest, x.range.top]].map(|ends| {
            let parts = [self.builder.multiply(rising, ends[0]), self.builder.multiply(falling, ends[1])];
            self.plus(parts[0], parts[1])
        });
        // A positive power makes a loss `δ` up to `δᵖ` at 0. Any other is most sensitive at the smallest element.
        let one = self.real(1.0);
        let sharpness = self.minimum(&[rising, one]);
        let at_zero = self.builder.multiply(sharpness, x.range.lost);
        let at_largest = self.relative_loss(x.range);
        let at_largest = self.plus(at_largest, top);
        let if_rising = self.maximum(&[at_zero, at_largest]);
        let at_smallest = self.worst_relative_loss(x.range);
        let at_smallest = self.plus(at_smallest, top);
        let is_rising = self.builder.map(Function::Sign, &[rising]);
        let is_falling = self.minus(one, is_rising);
        let losses =
            [self.builder.multiply(is_rising, if_rising), self.builder.multiply(is_falling, at_smallest)];
        let lost = self.plus(losses[0], losses[1]);
        // Only a negative power has a pole.
        let at_pole = self.lost_at_pole(x);
        let minus_one_if_negative = self.builder.map(Function::Sign, &[falling]);
        let has_no_pole = self.offset(minus_one_if_negative, 1.0);
        let lost = self.lost_unless(has_no_pole, at_pole, lost);
        let lost = self.lost_to_overflow(top, dtype, lost);
        let exponent = self.real(0.0);
        let range = self.after_underflow(Range { exponent, top, bottom, lost }, dtype);
        let mantissa = self.builder.map(Function::Power, &[x.mantissa, p.mantissa]);
        self.normalized(mantissa, exponent, range.lost)
    }

    /// A function whose slope is at most about 1, or about its value.
    fn of_plain_value(&mut self, function: Function, x: Split) -> Split {
        let x = self.plain(x);
        let dtype = self.builder.ty(x.mantissa).dtype;
        let value = self.builder.map(function, &[x.mantissa]);
        let mut result = self.split(value);
        let size = self.plus(result.range.exponent, result.range.top);
        let slope = self.positive_part(size);
        let lost = self.plus(x.range.lost, slope);
        result.range.lost = self.maximum(&[result.range.lost, lost]);
        if matches!(function, Function::Sinh | Function::Cosh) {
            let real_parts = self.builder.convert(x.mantissa, dtype.real());
            let furthest = self.extreme(Op::Largest, real_parts);
            let top = self.linear(&[(LOG2_E, furthest)]);
            let top = self.offset(top, -1.0);
            result.range.lost = self.lost_to_overflow(top, dtype, result.range.lost);
        }
        result
    }

    /// As `max(x + L) - L`, where `L` is the largest size, since there is only a largest absolute value.
    fn greatest_real_part(&mut self, x: Value) -> Value {
        let real_parts = self.builder.convert(x, self.builder.ty(x).dtype.real());
        let size = self.extreme(Op::Largest, real_parts);
        let positive = self.plus_scalar(real_parts, size);
        let greatest = self.extreme(Op::Largest, positive);
        self.minus(greatest, size)
    }

    fn plus_scalar(&mut self, tensor: Value, scalar: Value) -> Value {
        let ty = self.builder.ty(tensor).clone();
        let scalar = self.builder.convert(scalar, ty.dtype);
        let spread =
            self.builder.embed(self.builder.plain(scalar), &Dims::from_iter(0..ty.rank()), &ty.shape);
        self.builder.combine(&[(Number::ONE, tensor), (Number::ONE, spread.value)])
    }
}
