//! Statements: what names are bound to, in which type a statement computes, and how it writes its target.

use std::sync::Arc;

use foldhash::HashMap;
use tensorhlo_grammar::{self as ast, Assign, Diagnostic, ExprKind, Item, Literal, Name, Statement};

use super::expression::{Lowering, Scaled};
use super::stages::Carried;
use super::symmetric::Arrangement;
use super::{Options, Outputs, Stages, numbers};
use crate::ir::{Builder, Program, Source, Value};
use crate::order;
use crate::role::{OperandType, Role, common_type};
use crate::symmetry::Structure;
use crate::types::{DType, Dims, Kind, Number, Type};

pub(super) type Result<T> = std::result::Result<T, Diagnostic>;

#[derive(Clone)]
pub(super) struct Binding {
    /// What is stored.
    pub value: Value,
    /// A plain number has a kind, but no precision of its own.
    pub role: Role,
    /// For an integer that the program computes from scalars as it runs: its value in `f64`, without wrapping around.
    pub as_real: Option<Value>,
    /// The caller's tensor, rather than one that the program defined.
    external: bool,
}

impl Binding {
    fn new(value: Value, role: Role, external: bool) -> Self {
        Self { value, role, as_real: None, external }
    }

    pub fn shape(&self, builder: &Builder) -> Dims {
        self.role.whole(builder.ty(self.value)).shape
    }
}

/// The program built so far, and what its names stand for.
pub(super) struct Scope<'a> {
    pub builder: Builder,
    pub source: &'a Arc<Source>,
    pub options: &'a Options,
    /// Whether some product has followed [`Options::path`].
    pub path_used: bool,
    /// Whether some operand is symmetric.
    pub has_symmetry: bool,
    pub stages: Stages<'a>,
    pub carried: Carried,
    names: HashMap<&'a str, Binding>,
    updates: HashMap<&'a str, Binding>,
    /// The lines after the one that is being lowered, and the names that are returned after those.
    later: (&'a [Item], Vec<&'a Name>),
}

pub(super) fn lower(
    source: &Arc<Source>,
    program: &ast::Program,
    operands: &[(&str, &OperandType)],
    options: &Options,
    outputs: Outputs,
    stages: Stages,
) -> Result<Program> {
    let results = match outputs {
        Outputs::Results => program.results(),
        Outputs::ResultsAndUpdates => program.new_results(),
    };
    let has_symmetry = operands.iter().any(|(_, operand)| matches!(operand, OperandType::Symmetric(..)));
    let later = (&program.items[..], results.clone());
    let mut scope = Scope { has_symmetry, later, ..Scope::new(source, options, stages) };
    for (name, operand) in operands {
        let ty = match operand {
            OperandType::Number(dtype) => Type::new(numbers::input_type(dtype.kind(), operands), &[]),
            OperandType::Diagonal(ty) if ty.rank() != 2 || ty.shape[0] != ty.shape[1] => {
                return Err(Diagnostic::new(format!(
                    "`{name}` cannot be diagonal, since {ty} is not square"
                )));
            }
            OperandType::Symmetric(dtype, structure) if let Err(fault) = structure.check_dtype(*dtype) => {
                return Err(Diagnostic::new(fault.to_string()));
            }
            _ => operand.role().stored(operand.dtype(), operand.shape()),
        };
        check_not_built_in(program, name, operand)?;
        let value = scope.builder.input(name, ty);
        if scope.names.insert(name, Binding::new(value, operand.role(), true)).is_some() {
            return Err(Diagnostic::new(format!("operand `{name}` is given twice")));
        }
    }
    if has_symmetry {
        scope.builder.origin.operands = operands.iter().map(|(_, operand)| operand.role()).collect();
    }
    while let Some(item) = scope.later.0.split_off_first() {
        match item {
            Item::Statement(statement) => scope.statement(statement)?,
            Item::Factorization(own) => {
                scope.builder.location = source.at([own.span.clone()]);
                scope.factorization(own, &stages.truncations[scope.carried.factorizations].outline())?;
                scope.carried.factorizations += 1;
            }
        }
        if let Some(results) = scope.carried.outputs {
            let results = results.into_iter().map(|value| (value.to_string(), value)).collect();
            return Ok(numbers::narrow_inputs(
                scope.builder.finish_from(&scope.carried.inputs, results),
                operands,
            ));
        }
    }
    if let Some(count) = options.path.as_deref().map(order::tensors_in).filter(|n| *n > 1 && !scope.path_used)
    {
        return Err(Diagnostic::new(format!("the path joins {count} tensors, but no product has that many")));
    }

    let mut values = results
        .iter()
        .map(|name| Ok((name.text.clone(), scope.lookup(name)?)))
        .collect::<Result<Vec<_>>>()?;
    if let Outputs::ResultsAndUpdates = outputs {
        let updated = program.operands().into_iter().filter(|operand| operand.updated);
        values.extend(
            updated.map(|operand| (operand.name.text.clone(), scope.updates[&*operand.name.text].clone())),
        );
    }
    scope.builder.origin.roles = values.iter().map(|(_, binding)| binding.role.clone()).collect();
    let values = values.into_iter().map(|(name, binding)| (name, binding.value)).collect();
    Ok(numbers::narrow_inputs(scope.builder.finish_from(&scope.carried.inputs, values), operands))
}

/// Refuses an operand that the program would pass over, since it takes that name for something built in.
fn check_not_built_in(program: &ast::Program, name: &str, operand: &OperandType) -> Result<()> {
    let is_constant =
        ast::is_constant(name) || program.constants.iter().any(|constant| constant.text == name);
    let is_crossing = name == ast::CROSSING && operand.shape().len() == 4 && program.has_crossing();
    if (is_constant || is_crossing) && program.operands().iter().all(|operand| operand.name.text != name) {
        return Err(Diagnostic::new(format!(
            "`{name}` is a constant of the notation; give the operand another name"
        )));
    }
    Ok(())
}

impl<'a> Scope<'a> {
    /// A scope without names.
    pub fn new(source: &'a Arc<Source>, options: &'a Options, stages: Stages<'a>) -> Self {
        Self {
            builder: Builder::default(),
            source,
            options,
            path_used: false,
            has_symmetry: false,
            stages,
            carried: Carried::default(),
            names: HashMap::default(),
            updates: HashMap::default(),
            later: (&[], Vec::new()),
        }
    }

    pub fn lookup(&self, name: &Name) -> Result<Binding> {
        let unknown = || Diagnostic::new(format!("`{}` is neither an operand nor defined before", name.text));
        self.names.get(&*name.text).cloned().ok_or_else(|| unknown().at(&name.span))
    }

    pub fn define(&mut self, name: &'a str, value: Value, role: Role) {
        self.names.insert(name, Binding::new(value, role, false));
    }

    /// The values that later lines or the caller may ask for.
    pub fn live_values(&self) -> Vec<Value> {
        let (items, results) = &self.later;
        let used = items.iter().flat_map(|item| {
            [item.reads(), item.targets().into_iter().filter(|_| item.assign() != Assign::Define).collect()]
                .concat()
        });
        let bindings = used.chain(results.iter().copied()).filter_map(|name| self.names.get(&*name.text));
        bindings.chain(self.updates.values()).map(|binding| binding.value).collect()
    }

    pub fn statement(&mut self, statement: &'a Statement) -> Result<()> {
        let target = &statement.target;
        self.builder.location = match statement.indices.as_ref().filter(|left| !left.labels.is_empty()) {
            Some(left) => self.source.at(left.labels.iter().map(|label| label.span.clone())),
            None => self.source.at([target.span.clone()]),
        };
        let old = match statement.assign {
            Assign::Define => None,
            Assign::Overwrite => self.names.get(&*target.text).cloned(),
            Assign::Add | Assign::Subtract => Some(self.lookup(target)?),
        };
        let mut new = self.right_side(statement, old.as_ref())?;
        let ty = self.builder.ty(new.value);
        let is_integer = ty.dtype.kind() == Kind::Integer && ty.rank() == 0;
        // The caller's tensor is read as the caller will find it.
        let is_only_named = new.role == Role::Number || !new.external;
        let is_known = new.role == Role::Number && self.constant(new.value).is_some();
        if is_integer && is_only_named && !is_known && numbers::has_only_scalars(&statement.value) {
            let formula = self.right_side_from(Kind::Real, statement, old.as_ref())?.value;
            new.as_real = Some(self.unwrapped(new.value, formula));
        }
        if let Some(old) = old.filter(|old| old.role != Role::Number) {
            let [stored, dtype] = [old.value, new.value].map(|value| self.builder.ty(value).dtype);
            if dtype.kind() > stored.kind() {
                return Err(Diagnostic::new(format!(
                    "a {dtype} value cannot be stored in `{}`",
                    target.text
                ))
                .note(&target.span, format!("holds {stored}"))
                .help("`:=` defines a new tensor of the wider type"));
            }
            new.value = self.builder.convert(new.value, stored);
            if old.role.as_tensor() == Role::Dense && new.role == Role::Diagonal {
                (new.value, new.role) = (self.builder.diagonal_matrix(new.value), Role::Dense);
            }
        }
        if new.external {
            self.updates.insert(&target.text, new.clone());
        }
        self.names.insert(&target.text, new);
        Ok(())
    }

    /// The new value of a target that holds `old`. Its axes are the open labels, by their numbers.
    pub fn right_side(&mut self, statement: &'a Statement, old: Option<&Binding>) -> Result<Binding> {
        self.right_side_from(Kind::Integer, statement, old)
    }

    /// The same, computed in numbers of at least this `kind`.
    fn right_side_from(
        &mut self,
        kind: Kind,
        statement: &'a Statement,
        old: Option<&Binding>,
    ) -> Result<Binding> {
        let Statement { target, indices, assign, .. } = statement;
        let (value, external) = (self.value_of(statement), old.is_some_and(|old| old.external));
        let held = old.and_then(|old| old.role.structure());
        let symmetry =
            self.symmetry_of(value).filter(|_| !value.open.is_empty()).or(held.map(Structure::symmetry));
        let (mut lowering, weak) = self.lowering(statement, old)?;
        lowering.precision = lowering.precision.raise(kind);
        if let Some((symmetry, indices)) =
            symmetry.zip(indices.as_ref().filter(|indices| !indices.labels.is_empty()))
        {
            let labels = Dims::from_iter(indices.labels.iter().map(|label| label.id));
            let split = held.map(Structure::split).or(indices.split).unwrap_or(labels.len());
            let (value, old) =
                ((value, *assign == Assign::Subtract), old.map(|old| (old, *assign != Assign::Overwrite)));
            let (value, structure) =
                lowering.symmetric(symmetry, value, &Arrangement { labels, split }, old)?;
            // A target keeps the order in which its own spaces list their sectors.
            let structure = held.filter(|own| **own == structure).cloned().unwrap_or(structure);
            return Ok(Binding::new(value, Role::Symmetric(structure), external));
        }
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
        let mut sum = lowering.sum(terms)?;
        let mut role = if weak { Role::Number } else { Role::Dense };
        if let Some(tensor) = sum.tensor.as_mut().filter(|tensor| lowering.is_diagonal(tensor)) {
            sum.legs.remove(&tensor.labels.remove(1));
            role = Role::Diagonal;
        }
        Ok(Binding::new(lowering.materialize(sum)?, role, external))
    }

    /// For a target that holds `old`; and whether the statement is made of plain numbers only.
    pub fn lowering(
        &mut self,
        statement: &'a Statement,
        old: Option<&Binding>,
    ) -> Result<(Lowering<'_, 'a>, bool)> {
        statement
            .value
            .walk(&mut |expr| expr.name().into_iter().for_each(|name| self.bind_built_in(&name.text)));
        let (dtype, weak) = self.dtype(statement, old)?;
        let mut lowering = Lowering { scope: self, statement, precision: dtype.real() };
        if dtype.kind() == Kind::Integer && lowering.literals_overflow(&statement.value) {
            lowering.precision = DType::F64;
        }
        Ok((lowering, weak))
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
            ("I", &[size]) => self.builder.identity(DType::I64, size),
            _ => return,
        };
        self.names.entry(name).or_insert(Binding::new(value, Role::Number, false));
    }

    /// The type that holds everything in the statement, and whether it is made of plain numbers only.
    fn dtype(&self, statement: &Statement, old: Option<&Binding>) -> Result<(DType, bool)> {
        let (mut kind, mut names) = (Kind::Integer, Vec::new());
        statement.value.walk(&mut |expr| match &expr.kind {
            ExprKind::Literal(Literal::ImaginaryUnit) => kind = Kind::Complex,
            ExprKind::Power(parts)
                if matches!(parts[1].kind, ExprKind::Literal(Literal::Integer(1..=64))) => {}
            ExprKind::Literal(Literal::Real(_)) | ExprKind::Power(_) => kind = kind.max(Kind::Real),
            ExprKind::Call(function, _) => kind = kind.max(super::functions::least_kind(*function)),
            _ => names.extend(expr.name()),
        });
        let bindings = names.into_iter().map(|name| self.lookup(name)).chain(old.cloned().map(Ok));
        let bindings = bindings.collect::<Result<Vec<_>>>()?;
        let operands =
            || bindings.iter().map(|binding| (self.builder.ty(binding.value).dtype, &binding.role));
        let kind = operands().map(|(dtype, _)| dtype.kind()).fold(kind, Kind::max);
        let strong = common_type(operands());
        Ok((strong.unwrap_or(DType::I64).raise(kind), strong.is_none()))
    }
}
