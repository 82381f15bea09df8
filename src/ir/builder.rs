//! Builds programs. Takes any numbers as labels and makes them canonical; never makes a node twice.

use std::collections::BTreeSet;

use foldhash::HashMap;
use indexmap::IndexSet;
use tensorhlo_linalg::Routine;

use super::unravel::Unravel;
use super::{Factor, Function, Linalg, Location, Mark, Node, Op, Origin, Program, Repeat, Term, Value};
use crate::types::{DType, Dims, Number, Type};

#[derive(Clone, Default)]
pub(crate) struct Builder {
    nodes: IndexSet<Node, foldhash::fast::RandomState>,
    locations: Vec<Location>,
    /// That of the nodes to come.
    pub location: Location,
    inputs: Vec<String>,
    pub origin: Origin,
    /// What it takes in by [`Builder::inline`] is going to be differentiated.
    pub differentiates: bool,
}

impl Builder {
    /// A builder with the inputs of `program`, for a pass to continue.
    pub fn like(program: &Program) -> Self {
        let mut builder = Self { origin: program.origin.clone(), ..Self::default() };
        program.operands().for_each(|(name, ty)| _ = builder.input(name, ty.clone()));
        builder
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self.node(value).ty
    }

    pub fn push(&mut self, op: Op, ty: Type) -> Value {
        let (number, is_new) = self.nodes.insert_full(Node { op, ty });
        self.locations.extend(is_new.then(|| self.location.clone()));
        Value(number)
    }

    /// The nodes to come stand for `value` of `program`.
    pub fn follow(&mut self, program: &Program, value: Value) {
        self.location = program.locations[value.0].clone();
    }

    /// They stand for one of its own values, or for its derivative.
    pub fn follow_own(&mut self, value: Value) {
        self.location = self.locations[value.0].clone();
    }

    pub fn input(&mut self, name: &str, ty: Type) -> Value {
        self.inputs.push(name.into());
        self.push(Op::Input(self.inputs.len() - 1), ty)
    }

    pub fn input_named(&self, name: &str) -> Option<Value> {
        self.inputs.iter().position(|own| own == name).map(Value)
    }

    pub fn constant(&mut self, number: Number, ty: Type) -> Value {
        self.push(Op::Constant(ty.dtype.round(number)), ty)
    }

    pub fn convert(&mut self, value: Value, dtype: DType) -> Value {
        let ty = Type::new(dtype, &self.ty(value).shape);
        match self.node(value).op {
            _ if *self.ty(value) == ty => value,
            Op::Constant(number) => self.constant(number, ty),
            _ => self.push(Op::Convert(value), ty),
        }
    }

    pub fn map(&mut self, function: Function, operands: &[Value]) -> Value {
        let ty = self.ty(operands[0]);
        self.push(Op::Map(function, operands.to_vec()), Type::new(function.result(ty.dtype), &ty.shape))
    }

    /// A constant of the type of `value`.
    pub fn filled_like(&mut self, number: Number, value: Value) -> Value {
        self.constant(number, self.ty(value).clone())
    }

    pub fn plain(&self, value: Value) -> Factor {
        Factor::plain(value, self.ty(value).rank())
    }

    /// The sum of `terms` whose labels are already the result's axes.
    pub fn sum(&mut self, terms: Vec<Term>) -> Value {
        let open = Dims::from_iter(0..terms[0].factor.labels.len());
        self.add(terms, &open)
    }

    /// `Σ coefficient · value`
    pub fn combine(&mut self, parts: &[(Number, Value)]) -> Value {
        self.sum(
            parts
                .iter()
                .map(|&(coefficient, value)| Term { coefficient, ..self.plain(value).into() })
                .collect(),
        )
    }

    pub fn conj(&mut self, value: Value) -> Value {
        self.sum(vec![Factor { conj: true, ..self.plain(value) }.into()])
    }

    /// Element by element.
    pub fn multiply(&mut self, a: Value, b: Value) -> Value {
        let factors = [self.plain(a), self.plain(b)];
        let open = factors[0].labels.clone();
        self.contract(factors, &open)
    }

    /// `factor` spread over axes with these `labels` and `shape`; see [`Op::Embed`].
    pub fn embed(&mut self, factor: Factor, labels: &[usize], shape: &[usize]) -> Factor {
        if labels.len() == factor.labels.len() {
            return factor;
        }
        let mut known: IndexSet<usize> = factor.labels.iter().copied().collect();
        let canonical = labels.iter().map(|label| known.insert_full(*label).0).collect();
        let ty = Type::new(self.ty(factor.value).dtype, shape);
        let value = match self.node(factor.value).op {
            Op::Constant(number) if known.len() == labels.len() => self.constant(number, ty),
            _ => self.push(Op::Embed(factor.value, canonical), ty),
        };
        Factor { value, labels: labels.into(), conj: factor.conj }
    }

    pub fn marked(&mut self, mark: Mark, operands: Vec<Value>) -> Value {
        let ty = self.ty(operands[0]).clone();
        self.push(Op::Marked(mark, operands), ty)
    }

    pub fn reshape(&mut self, value: Value, shape: &[usize]) -> Value {
        let ty = Type::new(self.ty(value).dtype, shape);
        match self.node(value).op {
            _ if *self.ty(value) == ty => value,
            Op::Reshape(source) => self.reshape(source, shape),
            _ => self.push(Op::Reshape(value), ty),
        }
    }

    /// A loop, from which [`Op::Result`] reads.
    pub fn repeat(&mut self, repeat: Repeat) -> Value {
        self.push(Op::Repeat(repeat), Type::new(DType::I64, &[0]))
    }

    /// Adds the operations of `program`, and returns its results.
    pub fn inline(&mut self, program: &Program, arguments: &[Value]) -> Vec<Value> {
        let (mut values, mut unravel) = (arguments.to_vec(), Unravel::default());
        for (value, node) in program.values().skip(arguments.len()) {
            self.follow(program, value);
            let mut op = node.op.map_operands(|operand| values[operand.0]);
            if let Op::Linalg(Linalg { routine: Routine::Decompose { lifts, .. }, .. }) = &mut op {
                *lifts |= self.differentiates;
            }
            let apart = self.differentiates.then(|| unravel.node(self, &op, &node.ty)).flatten();
            values.push(apart.unwrap_or_else(|| self.push(op, node.ty.clone())));
        }
        self.origin.products.extend_from_slice(&program.origin.products);
        program.outputs.iter().map(|(_, value)| values[value.0]).collect()
    }

    /// The values that `outputs` need, in order, going no further back than those where `stop` holds.
    pub fn ancestors(
        &self,
        outputs: impl IntoIterator<Item = Value>,
        stop: impl Fn(Value) -> bool,
    ) -> BTreeSet<Value> {
        let (mut found, mut open) = (BTreeSet::new(), Vec::from_iter(outputs));
        while let Some(value) = open.pop() {
            if found.insert(value) && !stop(value) {
                open.extend(self.node(value).op.operands());
            }
        }
        found
    }

    /// The sum of `terms`, with axes in the order of `open`.
    pub fn add(&mut self, mut terms: Vec<Term>, open: &[usize]) -> Value {
        let ty = self.relabel(terms.iter_mut().map(|term| &mut term.factor), open);
        match &terms[..] {
            [term] if term.is_unscaled() && term.factor.is_plain() => term.factor.value,
            _ => self.push(Op::Add(terms), ty),
        }
    }

    pub fn contract(&mut self, factors: [Factor; 2], open: &[usize]) -> Value {
        self.labelled(Op::Contract(factors), open)
    }

    /// An `add`, `contract` or `trace` with any labels, and axes in the order of `open`.
    pub fn labelled(&mut self, mut op: Op, open: &[usize]) -> Value {
        let ty = self.relabel(op.factors_mut(), open);
        self.push(op, ty)
    }

    /// `factor` with only the labels `open`, each once. This is a trace, unless it has no others.
    pub fn reduce(&mut self, mut factor: Factor, open: &[usize]) -> Factor {
        if factor.labels.len() == open.len() {
            return factor;
        }
        // Conjugating afterwards touches fewer elements.
        let conj = std::mem::take(&mut factor.conj);
        Factor { value: self.labelled(Op::Trace(factor), open), labels: Dims::from_slice(open), conj }
    }

    /// Makes labels canonical, and returns the type of the result.
    fn relabel<'a>(&self, factors: impl IntoIterator<Item = &'a mut Factor>, open: &[usize]) -> Type {
        let mut labels: IndexSet<usize> = open.iter().copied().collect();
        let mut result = Type { dtype: DType::F64, shape: Dims::from_elem(0, open.len()) };
        for factor in factors {
            let ty = self.ty(factor.value);
            result.dtype = ty.dtype;
            factor.conj &= ty.dtype.is_complex();
            for (label, &extent) in factor.labels.iter_mut().zip(&ty.shape) {
                *label = labels.insert_full(*label).0;
                if let Some(slot) = result.shape.get_mut(*label) {
                    *slot = extent;
                }
            }
        }
        result
    }

    /// The program that computes `outputs`, without the nodes that they do not need.
    pub fn finish(self, outputs: Vec<(String, Value)>) -> Program {
        self.finish_from(&[], outputs)
    }

    /// As [`Builder::finish`], where the values `known` are further inputs.
    pub fn finish_from(self, known: &[Value], outputs: Vec<(String, Value)>) -> Program {
        let is_input = |(_, node): &(usize, &Node)| matches!(node.op, Op::Input(_));
        let inputs = self.nodes.iter().enumerate().filter(is_input).map(|(i, _)| Value(i));
        let known = known.iter().map(|value| (format!("x{}", value.0), *value));
        self.extract(self.inputs.iter().cloned().zip(inputs).chain(known).collect(), outputs)
    }

    /// As [`Builder::finish`], for the results of a pass that has mapped the values of `program` to new ones.
    pub fn finish_like(self, program: &Program, mut map: impl FnMut(Value) -> Value) -> Program {
        self.finish(program.outputs.iter().map(|(name, value)| (name.clone(), map(*value))).collect())
    }

    /// The program that computes `outputs` from `inputs`, which may be any values.
    pub fn extract(&self, inputs: Vec<(String, Value)>, mut outputs: Vec<(String, Value)>) -> Program {
        let mut moved: HashMap<Value, Value> =
            inputs.iter().enumerate().map(|(i, (_, value))| (*value, Value(i))).collect();
        let input = |(i, (_, value)): (usize, &(String, Value))| Node {
            op: Op::Input(i),
            ty: self.ty(*value).clone(),
        };
        let mut nodes: Vec<Node> = inputs.iter().enumerate().map(input).collect();
        let mut locations = vec![Location::default(); nodes.len()];
        let needed =
            self.ancestors(outputs.iter().map(|(_, value)| *value), |value| moved.contains_key(&value));
        // Arithmetic on the input scalars goes first, so that a scale is there before the product it scales.
        for scalars_only in [true, false] {
            for &value in &needed {
                let Node { op, ty } = self.node(value);
                let is_ready = |operand: &Value| moved.contains_key(operand) && self.ty(*operand).rank() == 0;
                if !moved.contains_key(&value)
                    && (!scalars_only || ty.rank() == 0 && op.operands().iter().all(is_ready))
                {
                    nodes.push(Node { op: op.map_operands(|operand| moved[&operand]), ty: ty.clone() });
                    locations.push(self.locations[value.0].clone());
                    moved.insert(value, Value(nodes.len() - 1));
                }
            }
        }
        outputs.iter_mut().for_each(|(_, value)| *value = moved[value]);
        let inputs = inputs.into_iter().map(|(name, _)| name).collect();
        let program = Program { nodes, locations, inputs, outputs, origin: self.origin.clone() };
        // The kernels trust shapes, so this holds in release builds too.
        if let Err(fault) = program.verify() {
            panic!("the compiler built a malformed program: {fault}\n{program}");
        }
        program
    }
}
