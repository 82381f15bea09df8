//! Plain numbers: literals, the numbers among the operands, and the names that a program gives to what it computes
//! from those. They keep double precision until they meet a tensor, and a named number acts as its formula would.

use std::sync::Arc;

use indexmap::IndexSet;
use tensorhlo_grammar::{self as ast, Assign, Expr, ExprKind, Item};

use super::expression::{Legs, Lowering, Scaled};
use super::statement::{Binding, Result, Scope};
use super::{Known, Options, Stages};
use crate::ir::{Builder, Function, Op, Program, Source, Value};
use crate::role::{OperandType, Role};
use crate::types::{DType, Kind, Number, Type};

/// The parts of a product or a sum, with its plain numbers joined into one.
pub(super) struct Gathered<'a> {
    /// `None` if there are not several.
    pub number: Option<Scaled<'a>>,
    pub others: Vec<&'a Expr>,
}

impl Scope<'_> {
    /// True if `expr` is made of plain numbers only.
    pub fn is_number(&self, expr: &Expr) -> bool {
        match &expr.kind {
            ExprKind::Tensor(..) => false,
            ExprKind::Scalar(name) => self.lookup(name).is_ok_and(|binding| binding.role == Role::Number),
            _ => expr.open.is_empty() && expr.children().iter().all(|child| self.is_number(child)),
        }
    }

    /// The scalar `value`, if it is known before the program runs.
    pub fn constant(&self, value: Value) -> Option<Number> {
        match self.builder.node(value).op {
            Op::Constant(number) if self.builder.ty(value).rank() == 0 => Some(number),
            _ => None,
        }
    }

    /// The scalar `integer` in `f64`; or, if it has wrapped around, the value of its `formula` in `f64`. The formula
    /// alone would lose the digits of a difference of large integers.
    pub fn unwrapped(&mut self, integer: Value, formula: Value) -> Value {
        let builder = &mut self.builder;
        let bits = 8 * builder.ty(integer).dtype.size() as i32;
        let exact = builder.convert(integer, DType::F64);
        let [zero, one] = [0.0, 1.0].map(|x| builder.filled_like(Number::Real(x), exact));
        let difference = builder.combine(&[(Number::ONE, formula), (-Number::ONE, exact)]);
        let distance = builder.map(Function::Abs, &[difference]);
        // Wrapping around changes a number by a multiple of 2^bits, and rounding by far less.
        let excess = builder.combine(&[(Number::ONE, distance), (Number::Real(-2f64.powi(bits - 1)), one)]);
        let excess = builder.map(Function::Maximum, &[excess, zero]);
        let has_wrapped = builder.map(Function::Sign, &[excess]);
        let correction = builder.multiply(has_wrapped, difference);
        builder.combine(&[(Number::ONE, exact), (Number::ONE, correction)])
    }
}

/// True if `expr` reads nothing by labels.
pub(super) fn has_only_scalars(expr: &Expr) -> bool {
    !matches!(expr.kind, ExprKind::Tensor(..)) && expr.children().iter().all(has_only_scalars)
}

impl<'a> Lowering<'_, 'a> {
    /// The value that a name stands for in this statement, before it is given the statement's precision.
    pub fn value_of(&self, binding: &Binding) -> Value {
        binding.as_real.filter(|_| self.precision.kind() != Kind::Integer).unwrap_or(binding.value)
    }

    /// A number that is known now. Outside a statement of integers it is real, so that it cannot wrap around.
    pub fn literal(&self, number: Number) -> Scaled<'a> {
        Scaled::literal(match number {
            Number::Integer(n) if self.precision.kind() != Kind::Integer => Number::Real(n as f64),
            other => other,
        })
    }

    /// True if the statement computes in floats of less than double precision.
    pub fn is_narrow(&self) -> bool {
        self.precision.kind() != Kind::Integer && self.precision != DType::F64
    }

    /// The number that `lower` computes in double precision, rounded once to the precision of the statement.
    pub fn in_double(&mut self, lower: impl FnOnce(&mut Self) -> Result<Scaled<'a>>) -> Result<Scaled<'a>> {
        if !self.is_narrow() {
            return lower(self);
        }
        let precision = std::mem::replace(&mut self.precision, DType::F64);
        let number = lower(self).and_then(|number| {
            let is_only_signed =
                number.tensor.is_none() && (number.coefficient.is(1) || number.coefficient.is(-1));
            if is_only_signed || number.as_literal().is_some() {
                return Ok(number);
            }
            Ok(Scaled::of(self.materialize(number)?, Legs::new()))
        });
        self.precision = precision;
        let mut number = number?;
        if let Some(scale) = &mut number.scale {
            let kind = self.builder().ty(*scale).dtype.kind();
            *scale = self.builder().convert(*scale, precision.raise(kind));
        }
        Ok(number)
    }

    /// Multiplies the numbers among `factors`. A divisor that follows a tensor is left to divide that tensor.
    pub fn gather_factors(&mut self, factors: &'a [Expr]) -> Result<Gathered<'a>> {
        let (mut numbers, mut others) = (Vec::new(), Vec::new());
        for factor in factors {
            let divides_tensor =
                !others.is_empty() && matches!(factor.kind, ExprKind::Call(ast::Function::Inv, _));
            if self.scope.is_number(factor) && !divides_tensor {
                numbers.push(factor);
            } else {
                others.push(factor);
            }
        }
        if numbers.len() < 2 {
            return Ok(Gathered { number: None, others: factors.iter().collect() });
        }
        let number =
            self.in_double(|this| this.multiply_out(Gathered { number: None, others: numbers }, &[]))?;
        // A tensor between them may keep in range what their product does not.
        if !DType::F64.is_in_range(number.coefficient) {
            return Ok(Gathered { number: None, others: factors.iter().collect() });
        }
        Ok(Gathered { number: Some(number), others })
    }

    /// Adds the numbers among `terms`, unless the statement has double precision anyway.
    pub fn gather_terms(&mut self, terms: &'a [Expr]) -> Result<Gathered<'a>> {
        let (numbers, others): (Vec<_>, Vec<_>) = terms.iter().partition(|term| self.scope.is_number(term));
        if numbers.len() < 2 || !self.is_narrow() {
            return Ok(Gathered { number: None, others: terms.iter().collect() });
        }
        let number = self.in_double(|this| {
            let numbers = numbers.into_iter().map(|term| this.expr(term)).collect::<Result<_>>()?;
            this.sum(numbers)
        })?;
        Ok(Gathered { number: Some(number), others })
    }

    /// In a statement of integers: true if the literals of `expr` come to a number that no `i64` holds, as `6*10^23` does.
    pub fn literals_overflow(&mut self, expr: &'a Expr) -> bool {
        let is_number = self.scope.is_number(expr);
        let mut folded = |precision| {
            let own = std::mem::replace(&mut self.precision, precision);
            let number = match &expr.kind {
                _ if is_number => self.expr(expr).ok(),
                ExprKind::Product(factors) => {
                    self.gather_factors(factors).ok().and_then(|parts| parts.number)
                }
                _ => None,
            };
            self.precision = own;
            number.map(|number| number.coefficient.complex().re)
        };
        // Wrapping around changes a number by a multiple of 2⁶⁴, and rounding by far less.
        let has_wrapped = match (folded(DType::I64), folded(DType::F64)) {
            (Some(integer), Some(real)) => (real - integer).abs() >= 2f64.powi(63),
            _ => false,
        };
        has_wrapped || !is_number && expr.children().iter().any(|child| self.literals_overflow(child))
    }
}

/// The precision that all tensors among `operands` share, if that is one of at least 32 bits.
fn shared_precision(operands: &[(&str, &OperandType)]) -> Option<DType> {
    let tensors = operands.iter().filter(|(_, operand)| !matches!(operand, OperandType::Number(_)));
    let mut precisions = tensors.map(|(_, operand)| operand.dtype().real());
    precisions.next().filter(|first| first.size() >= 4 && precisions.all(|other| other == *first))
}

/// The type in which a number of this `kind` enters a program. An integer takes the type that all tensors share, which
/// saves a conversion; but no float is narrower than `f64`.
pub(super) fn input_type(kind: Kind, operands: &[(&str, &OperandType)]) -> DType {
    match shared_precision(operands) {
        Some(DType::F32) => DType::F64,
        shared => shared.unwrap_or(DType::I64),
    }
    .raise(kind)
}

/// Where all tensors have single precision, takes each number so too if the program does nothing but round it to that.
/// This saves a conversion in every call.
pub(super) fn narrow_inputs(program: Program, operands: &[(&str, &OperandType)]) -> Program {
    if shared_precision(operands) != Some(DType::F32) {
        return program;
    }
    let single = |input: Value| DType::F32.raise(program.ty(input).dtype.kind());
    let is_number = |k: &usize| matches!(operands[*k].1, OperandType::Number(_));
    let mut narrowed = IndexSet::<Value>::from_iter((0..operands.len()).filter(is_number).map(Value));
    for (_, node) in program.values() {
        if !matches!(node.op, Op::Convert(input) if node.ty.dtype == single(input)) {
            node.op.operands().iter().for_each(|operand| _ = narrowed.swap_remove(operand));
        }
    }
    program.outputs.iter().for_each(|(_, output)| _ = narrowed.swap_remove(output));
    if narrowed.is_empty() {
        return program;
    }
    let mut builder = Builder::default();
    builder.origin = program.origin.clone();
    let mut values = Vec::<Value>::new();
    for (old, node) in program.values() {
        builder.follow(&program, old);
        values.push(match node.op.map_operands(|operand| values[operand.0]) {
            Op::Input(k) if narrowed.contains(&old) => {
                builder.input(&program.inputs[k], Type::new(single(old), &[]))
            }
            Op::Input(k) => builder.input(&program.inputs[k], node.ty.clone()),
            Op::Convert(operand) => builder.convert(operand, node.ty.dtype),
            other => builder.push(other, node.ty.clone()),
        });
    }
    builder.finish_like(&program, |old| values[old.0])
}

/// The number that `name` stands for after the lines `earlier`, if it follows from those that are `known` beforehand.
pub(super) fn value_after<'a>(
    source: &Arc<Source>,
    earlier: &'a [Item],
    name: &'a ast::Name,
    known: &dyn Known,
) -> Option<Number> {
    let mut needed = IndexSet::from([&*name.text]);
    let mut definitions = Vec::new();
    for item in earlier.iter().rev() {
        if item.targets().iter().any(|target| needed.contains(&*target.text)) {
            let Item::Statement(statement) = item else { return None };
            if statement.assign == Assign::Define {
                needed.swap_remove(&*statement.target.text);
            }
            needed.extend(item.reads().into_iter().map(|read| &*read.text));
            definitions.push(statement);
        }
    }
    if definitions.is_empty() {
        return known.number(&name.text);
    }
    let options = Options::default();
    let mut scope = Scope::new(source, &options, Stages::default());
    for operand in needed {
        let number = known.number(operand)?;
        let value = scope.builder.constant(number, Type::new(number.dtype(), &[]));
        scope.define(operand, value, Role::Number);
    }
    definitions.into_iter().rev().try_for_each(|statement| scope.statement(statement)).ok()?;
    scope.constant(scope.lookup(name).ok()?.value)
}
