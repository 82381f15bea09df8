//! The type rule of each operation.

use super::{Factor, Function, Node, Op, Program, Repeat, Shift, Value, Window};
use crate::types::{DType, Kind, Type, volume};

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
        let fits = |operand: &Value| match (op, self.ty(*operand).dtype) {
            (Op::Linalg(_), dtype) => super::scalar(dtype).is_some(),
            (Op::Convert(_) | Op::Repeat(_) | Op::Result(..) | Op::Marked(..), _) => true,
            (Op::Slice(_, window) | Op::Insert(_, window), _)
                if window.shifts.iter().any(|shift| shift.index == *operand) =>
            {
                true
            }
            (Op::Map(function, _), dtype) => function.result(dtype) == ty.dtype,
            (Op::Largest(_) | Op::Smallest(_), dtype) => dtype.real() == ty.dtype,
            (_, dtype) => dtype == ty.dtype,
        };
        require(operands.iter().all(fits), "operands have the result's element type")?;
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
                let takes_integers = matches!(function, Function::Abs | Function::Sign);
                require(
                    takes_integers || ty.dtype.kind() != Kind::Integer,
                    "this function is not for integers",
                )?;
                require(same_shape && operands.len() == function.arity(), "a function's operands match it")
            }
            Op::Embed(operand, labels) => {
                let shape = &self.ty(*operand).shape;
                require(
                    labels.len() == ty.rank() && (0..shape.len()).all(|l| labels.contains(&l)),
                    "embed places every axis",
                )?;
                let first = |label: &usize| {
                    labels.iter().position(|other| other == label).map(|axis| &ty.shape[axis])
                };
                let agrees =
                    |(label, extent): (&usize, &usize)| shape.get(*label).or(first(label)) == Some(extent);
                require(labels.iter().zip(&ty.shape).all(agrees), "axes with one label have one extent")
            }
            Op::Reshape(operand) => require(
                volume(self.ty(*operand).shape.clone()) == volume(ty.shape.clone()),
                "reshape keeps the size",
            ),
            Op::Slice(whole, window) => self.verify_window(window, self.ty(*whole), ty),
            Op::Insert([whole, part], window) => {
                require(self.ty(*whole) == ty, "insert keeps the type")?;
                self.verify_window(window, ty, self.ty(*part))
            }
            Op::Concatenate(parts, axis) => {
                let beside = |ty: &Type| [&ty.shape[..*axis], &ty.shape[axis + 1..]].concat();
                let matches =
                    |part: &Value| self.ty(*part).rank() == ty.rank() && beside(self.ty(*part)) == beside(ty);
                require(
                    *axis < ty.rank() && !parts.is_empty() && parts.iter().all(matches),
                    "parts differ in one axis",
                )?;
                require(
                    parts.iter().map(|part| self.ty(*part).shape[*axis]).sum::<usize>() == ty.shape[*axis],
                    "parts fill the result",
                )
            }
            Op::Largest(_) | Op::Smallest(_) => {
                require(ty.rank() == 0 && ty.dtype.kind() == Kind::Real, "an extreme is a real scalar")
            }
            Op::Marked(..) => {
                require(operands.first().is_some_and(|x| self.ty(*x) == ty), "a mark keeps the type")
            }
            Op::Blocks(blocks) => {
                let lens = [ty]
                    .into_iter()
                    .chain(operands.iter().map(|x| self.ty(*x)))
                    .map(|ty| volume(ty.shape.clone()));
                require(super::scalar(ty.dtype).is_some(), "blocks hold floating-point numbers")?;
                require(
                    lens.zip(blocks.table.reach).all(|(len, reach)| reach as f64 <= len),
                    "patches lie inside their arrays",
                )
            }
            Op::Repeat(repeat) => self.verify_repeat(repeat),
            // A routine checks the shapes itself, and cannot leave its buffers.
            Op::Linalg(linalg) => require(
                linalg.more.iter().chain([ty]).all(|ty| super::scalar(ty.dtype).is_some()),
                "a routine gives floating-point numbers",
            ),
            Op::Result(source, k) => {
                let given = match &self.node(*source).op {
                    Op::Repeat(repeat) => repeat.split().1.get(*k).map(|first| self.ty(*first)),
                    Op::Linalg(linalg) => linalg.more.get(*k),
                    _ => None,
                };
                require(given == Some(ty), "a result is one that its loop or routine gives")
            }
        }
    }

    fn verify_window(&self, window: &Window, whole: &Type, part: &Type) -> Check {
        let Window { start, step, shifts } = window;
        require(
            [start.len(), step.len(), part.rank()] == [whole.rank(); 3],
            "a window has the rank of its tensor",
        )?;
        let inside = |axis: usize| {
            step[axis] > 0
                && (part.is_empty() || start[axis] + (part.shape[axis] - 1) * step[axis] < whole.shape[axis])
        };
        require((0..whole.rank()).all(inside), "a window lies inside its tensor")?;
        let moves = |&Shift { axis, stride, index }: &Shift| {
            *self.ty(index) == Type::new(DType::I64, &[])
                && axis < whole.rank()
                && stride > 0
                && step.iter().all(|step| *step == 1)
        };
        require(shifts.iter().all(moves), "a moving window is a block, and its index an i64")
    }

    fn verify_repeat(&self, repeat: &Repeat) -> Check {
        let (body, round) = (&repeat.body.0, Type::new(DType::I64, &[]));
        let given = [&round].into_iter().chain(repeat.operands.iter().map(|operand| self.ty(*operand)));
        require(
            body.operands().map(|(_, ty)| ty).eq(given),
            "a loop's body takes the round and the operands",
        )?;
        require(body.outputs.len() <= repeat.operands.len(), "a loop has a first value for what it carries")?;
        let carried = repeat.split().1.iter().map(|operand| self.ty(*operand));
        require(body.results().map(|(_, ty)| ty).eq(carried), "a loop's body returns what is carried")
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
