//! The type rule of each operation.

use super::{Factor, Node, Op, Program, Value};
use crate::types::Kind;

type Check = Result<(), &'static str>;

fn require(holds: bool, rule: &'static str) -> Check {
    if holds { Ok(()) } else { Err(rule) }
}

impl Program {
    /// Finds the first node that breaks a rule.
    pub(crate) fn verify(&self) -> Result<(), String> {
        for (value, node) in self.values() {
            self.verify_node(value, node).map_err(|rule| format!("%{}: {rule}", value.0))?;
        }
        Ok(require(self.outputs.iter().all(|(_, value)| value.0 < self.nodes.len()), "results are defined")?)
    }

    fn verify_node(&self, value: Value, node: &Node) -> Check {
        let Node { op, ty } = node;
        let operands = op.operands();
        require(operands.iter().all(|operand| *operand < value), "operands come before their users")?;
        require((value.0 < self.inputs.len()) == (*op == Op::Input(value.0)), "inputs come first, in order")?;
        let same_dtype = operands.iter().all(|operand| self.ty(*operand).dtype == ty.dtype);
        require(same_dtype || matches!(op, Op::Convert(_)), "operands have the result's element type")?;
        self.verify_labels(node)?;

        let same_shape = operands.iter().all(|operand| self.ty(*operand).shape == ty.shape);
        let distinct = |f: &Factor| (0..f.labels.len()).all(|i| !f.labels[..i].contains(&f.labels[i]));
        match op {
            Op::Input(index) => require(*index == value.0, "an input occurs once"),
            Op::Constant(number) => require(ty.dtype.holds(*number), "a constant fits its type"),
            Op::Convert(_) => require(same_shape, "convert keeps the shape"),
            Op::Add(terms) => {
                require(!terms.is_empty(), "add has a term")?;
                terms.iter().try_for_each(|term| {
                    let labels = &term.factor.labels;
                    let permutes = labels.len() == ty.rank() && labels.iter().all(|label| *label < ty.rank());
                    require(permutes && distinct(&term.factor), "a term's labels are a permutation")?;
                    require(
                        term.coefficient.dtype().kind() <= ty.dtype.kind(),
                        "a coefficient fits the type",
                    )?;
                    require(term.scale.is_none_or(|s| self.ty(s.value).rank() == 0), "a scale has rank 0")
                })
            }
            Op::Contract([a, b]) => {
                require(distinct(a) && distinct(b), "a label occurs once on a factor")?;
                let paired =
                    |a: &Factor, b: &Factor| a.labels.iter().all(|l| *l < ty.rank() || b.labels.contains(l));
                require(paired(a, b) && paired(b, a), "a summed label is on both factors")
            }
            Op::Trace(factor) => require(factor.labels.len() > ty.rank(), "a trace lowers the rank"),
            Op::Map(function, _) => {
                require(ty.dtype.kind() != Kind::Integer, "functions take floating-point operands")?;
                require(same_shape && operands.len() == function.arity(), "a function's operands match it")
            }
        }
    }

    fn verify_labels(&self, node: &Node) -> Check {
        let (factors, extents) = (node.op.factors(), self.extents(node));
        let mut next_summed = node.ty.rank();
        for factor in &factors {
            let ty = self.ty(factor.value);
            require(factor.labels.len() == ty.rank(), "a factor has a label for each axis")?;
            require(!factor.conj || ty.dtype.is_complex(), "only complex values are conjugated")?;
            for (&label, extent) in factor.labels.iter().zip(&ty.shape) {
                require(label <= next_summed, "summed labels are numbered in order of first use")?;
                next_summed += usize::from(label == next_summed);
                require(extents[label] == *extent, "axes with one label have one extent")?;
            }
        }
        let used = |label| factors.iter().any(|factor| factor.labels.contains(&label));
        require(factors.is_empty() || (0..node.ty.rank()).all(used), "each result axis comes from a factor")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Notation, Type};

    #[test]
    fn finds_the_broken_rule() {
        let operands =
            [("A", Type::new(DType::F64, &[2, 3]).into()), ("B", Type::new(DType::F64, &[3, 4]).into())];
        let notation = Notation::parse("C[i,j] := A[i,k]*B[k,j]").unwrap();
        let good = notation.program(&operands, &Default::default()).unwrap();
        let fault = |spoil: fn(&mut Program)| {
            let mut program = good.clone();
            spoil(&mut program);
            program.verify().unwrap_err()
        };
        assert_eq!(fault(|p| p.nodes[1].ty.shape[0] = 5), "%2: axes with one label have one extent");
        assert_eq!(
            fault(|p| p.nodes[1].ty.dtype = DType::F32),
            "%2: operands have the result's element type"
        );
        assert_eq!(fault(|p| p.nodes[0].ty.shape.push(1)), "%2: a factor has a label for each axis");
        assert_eq!(fault(|p| p.nodes[2].op = Op::Convert(Value(2))), "%2: operands come before their users");
        assert_eq!(fault(|p| p.outputs[0].1 = Value(9)), "results are defined");
    }
}
