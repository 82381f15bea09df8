//! Asks each decomposition only for the vectors that are used. With few or none, it takes a quicker way.

use std::borrow::Cow;

use tensorhlo_linalg::Routine;

use crate::ir::{Linalg, Op, Program, Value};

/// The axis that counts the vectors, in `U` and in `V`.
const BOND: [usize; 2] = [1, 0];

pub(super) fn run(mut program: Cow<Program>) -> Cow<Program> {
    let decomposes = |op: &Op| matches!(op, Op::Linalg(Linalg { routine: Routine::Decompose { .. }, .. }));
    if !program.nodes.iter().any(|node| decomposes(&node.op)) {
        return program;
    }
    let users = program.users();
    for value in (0..users.len()).map(Value) {
        if !decomposes(&program.node(value).op) {
            continue;
        }
        let factor = |user: &Value| {
            if let Op::Result(_, k) = program.node(*user).op { Some((*user, k)) } else { None }
        };
        let factors = Vec::from_iter(users[value.0].iter().filter_map(factor));
        if let Op::Linalg(Linalg { more, blocks: Some(blocks), .. }) = &mut program.to_mut().nodes[value.0].op
        {
            if factors.is_empty() {
                (*more, *blocks) = (Vec::new(), blocks[..2].into());
            }
            continue;
        }
        let used =
            factors.iter().map(|(factor, k)| reach(&program, *factor, &users[factor.0], BOND[*k])).max();
        let nodes = &mut program.to_mut().nodes;
        factors.iter().for_each(|(factor, k)| nodes[factor.0].ty.shape[BOND[*k]] = used.unwrap_or(0));
        if let Op::Linalg(Linalg { more, .. }) = &mut nodes[value.0].op {
            more.retain(|_| used.is_some());
            more.iter_mut().zip(BOND).for_each(|(ty, axis)| ty.shape[axis] = used.unwrap_or(0));
        }
    }
    program
}

/// How far along `axis` anything reads `value`.
fn reach(program: &Program, value: Value, users: &[Value], axis: usize) -> usize {
    let all = program.ty(value).shape[axis];
    let by = |user: &Value| match &program.node(*user).op {
        Op::Slice(_, window) if window.shifts.is_empty() && window.step[axis] == 1 => {
            window.start[axis] + program.ty(*user).shape[axis]
        }
        _ => all,
    };
    if program.is_output(value) { all } else { users.iter().map(by).max().unwrap_or(0) }
}
