//! Fetches the next box while this one is computed, so that memory and arithmetic work at the same time.

use super::scalar::Scalar;
use super::{Operands, machine, tiles};
use crate::cpu::call::{Axis, LHS, OUT, RHS};

/// For each buffer that `fetches` names, an element in each line of a box that is not short.
pub(super) fn lines(
    axes: &[Axis],
    blocks: &[usize],
    element_size: usize,
    fetches: [bool; 3],
) -> [Vec<usize>; 3] {
    [OUT, LHS, RHS].map(|b| match fetches[b] {
        true => tiles::lines(&tiles::boxed(axes, blocks), b, machine::LINE / element_size),
        false => Vec::new(),
    })
}

/// The lines that are still to be fetched, of the result and of both operands.
pub(super) struct Ahead<'a, T> {
    lists: [(*const T, &'a [usize]); 3],
    /// How many are fetched at a time.
    share: usize,
}

impl<'a, T: Scalar> Ahead<'a, T> {
    /// What the box at `next` needs and that at `here` lacks, spread over `fetches` calls of [`Ahead::fetch`].
    #[inline(always)]
    pub fn new(
        lines: &'a [Vec<usize>; 3],
        operands: &Operands<T>,
        here: [usize; 3],
        next_and_fetches: impl FnOnce() -> ([usize; 3], usize),
    ) -> Self {
        if lines.iter().all(Vec::is_empty) {
            return Self::of(std::ptr::null(), &[], 1);
        }
        let (next, fetches) = next_and_fetches();
        let Operands { out, lhs, rhs, .. } = operands.offset(next);
        let lists = [(RHS, rhs), (LHS, lhs), (OUT, out.cast_const())]
            .map(|(b, start)| (start, if next[b] == here[b] { &[] } else { &lines[b][..] }));
        Self { share: lists.iter().map(|list| list.1.len()).sum::<usize>().div_ceil(fetches), lists }
    }

    /// Just `lines`, from `start` on.
    #[inline(always)]
    pub fn of(start: *const T, lines: &'a [usize], fetches: usize) -> Self {
        let share = if lines.is_empty() { 0 } else { lines.len().div_ceil(fetches) };
        Self { lists: [(start, lines), (start, &[]), (start, &[])], share }
    }

    #[inline(always)]
    pub fn fetch(&mut self) {
        if self.share == 0 {
            return;
        }
        let (start, lines) = &mut self.lists[0];
        match lines.split_off(..self.share) {
            Some(some) => some.iter().for_each(|line| machine::prefetch_far(start.wrapping_add(*line))),
            None => self.finish_list(),
        }
    }

    #[cold]
    fn finish_list(&mut self) {
        let (start, lines) = self.lists[0];
        lines.iter().for_each(|line| machine::prefetch_far(start.wrapping_add(*line)));
        self.lists = [self.lists[1], self.lists[2], (start, &[])];
        if self.lists.iter().all(|list| list.1.is_empty()) {
            self.share = 0;
        }
    }
}
