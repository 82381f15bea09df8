//! Folds permutations and conjugations into their users, and computes equal values once, even if their axes
//! come in another order or they are each other's conjugate.

use foldhash::HashMap;
use indexmap::IndexSet;

use crate::ir::{Builder, Factor, Node, Op, Program, Value};
use crate::types::{Dims, Type};

pub(super) fn run(program: &Program) -> Program {
    let mut pass = Share { builder: Builder::like(program), values: Vec::new(), known: HashMap::default() };
    for (value, node) in program.values() {
        pass.builder.follow(program, value);
        let new = if value.0 < program.inputs.len() {
            Factor::plain(value, node.ty.rank())
        } else {
            pass.node(node)
        };
        pass.values.push(new);
    }
    let outputs = program
        .outputs
        .iter()
        .map(|(name, value)| {
            pass.builder.follow(program, *value);
            (name.clone(), pass.materialize(*value))
        })
        .collect();
    pass.builder.finish(outputs)
}

struct Share {
    builder: Builder,
    /// Each old value as a new one, whose labels are the old value's axes.
    values: Vec<Factor>,
    /// For the normal form of each operation so far, its value, labelled by the normal form's axes.
    known: HashMap<(Op, usize), Factor>,
}

impl Share {
    fn materialize(&mut self, old: Value) -> Value {
        self.builder.sum(vec![self.values[old.0].clone().into()])
    }

    fn node(&mut self, Node { op, ty }: &Node) -> Factor {
        let mut op = match op {
            Op::Convert(operand) => {
                let factor = self.values[operand.0].clone();
                return Factor {
                    value: self.builder.convert(factor.value, ty.dtype),
                    conj: factor.conj && ty.dtype.is_complex(),
                    ..factor
                };
            }
            Op::Add(_) | Op::Contract(_) | Op::Trace(_) => op.clone(),
            _ => {
                let op = op.map_operands(|operand| self.materialize(operand));
                return Factor::plain(self.builder.push(op, ty.clone()), ty.rank());
            }
        };
        op.factors_mut().into_iter().for_each(|factor| *factor = self.values[factor.value.0].through(factor));
        if let Op::Add(terms) = &mut op {
            terms
                .iter_mut()
                .flat_map(|term| &mut term.scale)
                .for_each(|scale| scale.value = self.materialize(scale.value));
            if terms.len() == 1 && terms[0].is_unscaled() {
                return terms.remove(0).factor;
            }
        }
        let (normal, axes, conj) = normal_form(&op, ty);
        let from_normal = Factor { value: Value(0), labels: axes.clone(), conj };
        if let Some(known) = self.known.get(&(normal.clone(), ty.rank())) {
            return known.through(&from_normal);
        }
        let open = Dims::from_iter(0..ty.rank());
        let value = self.builder.labelled(op, &open);
        let labels = open.iter().filter_map(|axis| axes.iter().position(|other| other == axis)).collect();
        self.known.insert((normal, ty.rank()), Factor { value, labels, conj });
        Factor::plain(value, ty.rank())
    }
}

/// `op` with operands and labels in an order that does not depend on how it was written. Also gives the axis of
/// `op` that each of its axes is, and whether it is the conjugate.
fn normal_form(op: &Op, ty: &Type) -> (Op, Dims, bool) {
    let relabelled = |mut op: Op| {
        let is_product = !matches!(op, Op::Add(_));
        let mut factors = op.factors_mut();
        let conj = is_product && factors[0].conj;
        let all = || factors.iter().flat_map(|factor| factor.labels.clone());
        let order: IndexSet<usize> = all().filter(|label| *label < ty.rank()).chain(all()).collect();
        for factor in &mut factors {
            factor.conj ^= conj;
            factor.labels.iter_mut().for_each(|label| *label = order.get_index_of(label).unwrap_or_default());
        }
        (op, order.into_iter().take(ty.rank()).collect(), conj)
    };
    match op {
        Op::Contract([a, b]) => {
            let [ab, ba] = [[a, b], [b, a]].map(|pair| relabelled(Op::Contract(pair.map(Factor::clone))));
            let key = |(op, ..): &(Op, Dims, bool)| {
                Vec::from_iter(op.factors().into_iter().map(|f| (f.value, f.labels.clone())))
            };
            std::cmp::min_by_key(ab, ba, key)
        }
        Op::Add(terms) => {
            let mut terms = terms.clone();
            terms.sort_by_key(|term| (term.factor.value, term.coefficient.to_bits()));
            relabelled(Op::Add(terms))
        }
        _ => relabelled(op.clone()),
    }
}
