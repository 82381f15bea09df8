//! Builds programs. Takes any numbers as labels and makes them canonical; never makes a node twice.

use indexmap::IndexSet;

use super::{Factor, Function, Node, Op, Program, Term, Value};
use crate::types::{DType, Dims, Number, Type};

#[derive(Default)]
pub(crate) struct Builder {
    nodes: IndexSet<Node>,
    inputs: Vec<String>,
    pub paths: Vec<Vec<Vec<usize>>>,
}

impl Builder {
    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self.node(value).ty
    }

    pub fn push(&mut self, op: Op, ty: Type) -> Value {
        Value(self.nodes.insert_full(Node { op, ty }).0)
    }

    pub fn input(&mut self, name: &str, ty: Type) -> Value {
        self.inputs.push(name.into());
        self.push(Op::Input(self.inputs.len() - 1), ty)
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
        self.push(Op::Map(function, operands.to_vec()), self.ty(operands[0]).clone())
    }

    /// The sum of `terms`, with axes in the order of `open`.
    pub fn add(&mut self, mut terms: Vec<Term>, open: &[usize]) -> Value {
        let ty = self.relabel(terms.iter_mut().map(|term| &mut term.factor), open);
        match &terms[..] {
            [term] if term.is_unscaled() && term.factor.is_plain() => term.factor.value,
            _ => self.push(Op::Add(terms), ty),
        }
    }

    pub fn contract(&mut self, mut factors: [Factor; 2], open: &[usize]) -> Value {
        let ty = self.relabel(factors.iter_mut(), open);
        self.push(Op::Contract(factors), ty)
    }

    /// `factor` with only the labels `open`, each once. This is a trace, unless it has no others.
    pub fn reduce(&mut self, mut factor: Factor, open: &[usize]) -> Factor {
        if factor.labels.len() == open.len() {
            return factor;
        }
        // Conjugating afterwards touches fewer elements.
        let conj = std::mem::take(&mut factor.conj);
        let ty = self.relabel([&mut factor], open);
        Factor { value: self.push(Op::Trace(factor), ty), labels: Dims::from_slice(open), conj }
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
    pub fn finish(self, mut outputs: Vec<(String, Value)>) -> Program {
        let mut live = vec![false; self.nodes.len()];
        outputs.iter().for_each(|(_, value)| live[value.0] = true);
        for (i, node) in self.nodes.iter().enumerate().rev() {
            if live[i] {
                node.op.operands().into_iter().for_each(|operand| live[operand.0] = true);
            }
        }
        let is_input = |node: &Node| matches!(node.op, Op::Input(_));
        let mut kept: Vec<_> =
            self.nodes.into_iter().enumerate().filter(|(i, n)| live[*i] || is_input(n)).collect();
        kept.sort_by_key(|(_, node)| !is_input(node));
        let mut moved = vec![Value(0); live.len()];
        let mut nodes = Vec::new();
        for (old, mut node) in kept {
            node.op.operands_mut().into_iter().for_each(|operand| *operand = moved[operand.0]);
            moved[old] = Value(nodes.len());
            nodes.push(node);
        }
        outputs.iter_mut().for_each(|(_, value)| *value = moved[value.0]);
        let program = Program { nodes, inputs: self.inputs, outputs, paths: self.paths };
        // The kernels trust shapes, so this holds in release builds too.
        if let Err(fault) = program.verify() {
            panic!("the compiler built a malformed program: {fault}\n{program}");
        }
        program
    }
}
