//! Statements: what names are bound to, in which type a statement computes, and how it writes its target.

use std::collections::HashMap;

use tensorhlo_grammar::{self as ast, Assign, Diagnostic, ExprKind, Literal, Name, Statement};

use super::expression::{Lowering, Scaled};
use super::{Options, Outputs};
use crate::ir::{Builder, Factor, Program, Value};
use crate::order;
use crate::types::{DType, Kind, Number, OperandType, Type};

pub(super) type Result<T> = std::result::Result<T, Diagnostic>;

#[derive(Clone, Copy)]
pub(super) struct Binding {
    pub value: Value,
    /// A plain number, which has a kind but no precision of its own.
    pub weak: bool,
    /// The caller's tensor, rather than one that the program defined.
    external: bool,
}

/// The program built so far, and what its names stand for.
pub(super) struct Scope<'a> {
    pub builder: Builder,
    pub options: &'a Options,
    /// Whether some product has followed [`Options::path`].
    pub path_used: bool,
    names: HashMap<&'a str, Binding>,
    updates: HashMap<&'a str, Value>,
}

pub(super) fn lower(
    program: &ast::Program,
    operands: &[(&str, &OperandType)],
    options: &Options,
    outputs: Outputs,
) -> Result<Program> {
    let (names, updates) = Default::default();
    let mut scope = Scope { builder: Builder::default(), options, path_used: false, names, updates };
    for (name, operand) in operands {
        let (ty, weak) = match operand {
            OperandType::Tensor(ty) => (ty.clone(), false),
            OperandType::Number(dtype) => (Type::new(number_type(dtype.kind(), operands), &[]), true),
        };
        if ast::is_constant(name) && program.operands().iter().all(|operand| operand.name.text != *name) {
            return Err(Diagnostic::new(format!(
                "`{name}` is a constant of the notation; give the operand another name"
            )));
        }
        let value = scope.builder.input(name, ty);
        if scope.names.insert(name, Binding { value, weak, external: true }).is_some() {
            return Err(Diagnostic::new(format!("operand `{name}` is given twice")));
        }
    }
    program.statements.iter().try_for_each(|statement| scope.statement(statement))?;
    if let Some(count) = options.path.as_deref().map(order::tensors_in).filter(|n| *n > 1 && !scope.path_used)
    {
        return Err(Diagnostic::new(format!("the path joins {count} tensors, but no product has that many")));
    }

    let results = match outputs {
        Outputs::Results => program.results(),
        Outputs::ResultsAndUpdates => program.new_results(),
    };
    let mut values = Vec::new();
    for name in results {
        let Binding { value, weak, .. } = scope.lookup(name)?;
        scope.builder.origin.numbers.extend(weak.then_some(values.len()));
        values.push((name.text.clone(), value));
    }
    if let Outputs::ResultsAndUpdates = outputs {
        let updated = program.operands().into_iter().filter(|operand| operand.updated);
        values.extend(updated.map(|operand| (operand.name.text.clone(), scope.updates[&*operand.name.text])));
    }
    Ok(scope.builder.finish(values))
}

/// A number is passed in the precision that all tensors share, if they share one, which saves a conversion.
fn number_type(kind: Kind, operands: &[(&str, &OperandType)]) -> DType {
    let mut precisions = operands.iter().filter_map(|(_, operand)| match operand {
        OperandType::Tensor(ty) => Some(ty.dtype.real()),
        OperandType::Number(_) => None,
    });
    let first = precisions.next().unwrap_or(DType::I64);
    let shared = first.size() >= 4 && precisions.all(|other| other == first);
    if shared { first } else { DType::I64 }.raise(kind)
}

impl<'a> Scope<'a> {
    pub fn lookup(&self, name: &Name) -> Result<Binding> {
        let unknown = || Diagnostic::new(format!("`{}` is neither an operand nor defined before", name.text));
        self.names.get(&*name.text).copied().ok_or_else(|| unknown().at(&name.span))
    }

    fn statement(&mut self, statement: &'a Statement) -> Result<()> {
        let Statement { target, indices, assign, value, .. } = statement;
        let old = match assign {
            Assign::Define => None,
            Assign::Overwrite => self.names.get(&*target.text).copied(),
            Assign::Add | Assign::Subtract => Some(self.lookup(target)?),
        };
        value.walk(&mut |expr| expr.name().into_iter().for_each(|name| self.bind_built_in(&name.text)));
        let (dtype, weak) = self.dtype(statement, old)?;
        let mut lowering = Lowering { scope: self, statement, precision: dtype.real() };
        let mut terms = lowering.terms(value)?;
        if *assign == Assign::Subtract {
            terms.iter_mut().for_each(Scaled::negate);
        }
        if old.is_some() {
            let old = lowering.operand(target, indices.as_ref())?;
            lowering.common_legs([&old, &terms[0]])?;
            if *assign != Assign::Overwrite {
                terms.insert(0, old);
            }
        }
        let sum = lowering.sum(terms)?;
        let mut value = lowering.materialize(sum)?;

        let external = old.is_some_and(|old| old.external);
        if let Some(old) = old.filter(|old| !old.weak) {
            let [stored, dtype] = [old.value, value].map(|value| self.builder.ty(value).dtype);
            if dtype.kind() > stored.kind() {
                return Err(Diagnostic::new(format!(
                    "a {dtype} value cannot be stored in `{}`",
                    target.text
                ))
                .note(&target.span, format!("holds {stored}"))
                .help("`:=` defines a new tensor of the wider type"));
            }
            value = self.builder.convert(value, stored);
        }
        if external {
            self.updates.insert(&target.text, value);
        }
        self.names.insert(&target.text, Binding { value, weak, external });
        Ok(())
    }

    /// `ones(2,3)`, `zeros(2,3)` and `I(3)` are what they are in Julia, unless an operand has that name.
    fn bind_built_in(&mut self, name: &'a str) {
        let Some((function, extents)) = name.strip_suffix(')').and_then(|call| call.split_once('(')) else {
            return;
        };
        let Ok(shape) =
            extents.split_terminator(',').map(str::parse).collect::<std::result::Result<Vec<usize>, _>>()
        else {
            return;
        };
        let mut filled =
            |number, shape: &[usize]| self.builder.constant(number, Type::new(DType::I64, shape));
        let value = match (function, &shape[..]) {
            ("ones", _) => filled(Number::ONE, &shape),
            ("zeros", _) => filled(Number::ZERO, &shape),
            ("I", &[size]) => {
                let one = Factor::plain(filled(Number::ONE, &[]), 0);
                self.builder.embed(one, &[0, 0], &[size, size]).value
            }
            _ => return,
        };
        self.names.entry(name).or_insert(Binding { value, weak: true, external: false });
    }

    /// The type that holds everything in the statement, and whether it is made of plain numbers only.
    fn dtype(&self, statement: &Statement, old: Option<Binding>) -> Result<(DType, bool)> {
        let (mut kind, mut names) = (Kind::Integer, Vec::new());
        statement.value.walk(&mut |expr| match &expr.kind {
            ExprKind::Literal(Literal::ImaginaryUnit) => kind = Kind::Complex,
            ExprKind::Power(parts)
                if matches!(parts[1].kind, ExprKind::Literal(Literal::Integer(1..=64))) => {}
            ExprKind::Literal(Literal::Real(_)) | ExprKind::Power(_) => kind = kind.max(Kind::Real),
            ExprKind::Call(function, _) => kind = kind.max(super::functions::least_kind(*function)),
            _ => names.extend(expr.name()),
        });
        let mut strong = None::<DType>;
        for binding in names.into_iter().map(|name| self.lookup(name)).chain(old.map(Ok)) {
            let Binding { value, weak, .. } = binding?;
            let dtype = self.builder.ty(value).dtype;
            kind = kind.max(dtype.kind());
            if !weak {
                strong = Some(strong.map_or(dtype, |so_far| so_far.promote(dtype)));
            }
        }
        Ok((strong.unwrap_or(DType::I64).raise(kind), strong.is_none()))
    }
}
