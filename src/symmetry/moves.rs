//! Ways to move the legs of a tensor, as lists of elementary steps.
//!
//! The steps see all legs in one *row*: those of the codomain, and then those of the domain from right to left.

use super::{Braiding, Space, Structure};
use crate::Result;
use crate::types::Dims;

/// Each acts at a place in the row, and is undone if its flag is set.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// This leg passes over the next.
    Swap(usize, bool),
    Twist(usize, bool),
    Flip(usize, bool),
    /// This leg is joined to the next.
    Close(usize),
}

#[derive(Clone)]
pub(crate) struct Move {
    pub source: Structure,
    pub(super) steps: Vec<Step>,
    /// The source's axis at each place, after the steps.
    pub row: Dims,
    /// The pairs of axes that were joined.
    pub closed: Vec<[usize; 2]>,
    /// How many legs end up in the codomain.
    pub split: usize,
    /// Its result is complex, whatever the sectors are.
    pub braids_anyons: bool,
}

impl Move {
    /// Leaves all as it is.
    pub fn new(source: &Structure) -> Self {
        let (split, rank) = (source.split(), source.rank());
        let row = (0..split).chain((split..rank).rev()).collect();
        Self {
            source: source.clone(),
            steps: Vec::new(),
            row,
            closed: Vec::new(),
            split,
            braids_anyons: false,
        }
    }

    /// The source's axis that each axis of the result is.
    pub fn axes(&self) -> Dims {
        self.row[..self.split].iter().chain(self.row[self.split..].iter().rev()).copied().collect()
    }

    pub fn is_nothing(&self) -> bool {
        self.steps.is_empty() && self.split == self.source.split()
    }

    /// The structure of the result. A diagonal stays one if it has a leg on each side.
    pub fn target(&self) -> Result<Structure> {
        if self.is_nothing() {
            return Ok(self.source.clone());
        }
        let legs = self.legs();
        match &legs[..] {
            [row, column] if self.source.is_diagonal() && self.split == 1 && *row == column.dual() => {
                Structure::diagonal(row)
            }
            _ => Structure::of_legs(self.source.symmetry(), legs, self.split),
        }
    }

    fn legs(&self) -> Vec<Space> {
        let mut row = Vec::from_iter(Self::new(&self.source).row.iter().map(|axis| self.source.leg(*axis)));
        for step in &self.steps {
            match *step {
                Step::Swap(at, _) => row.swap(at, at + 1),
                Step::Flip(at, _) => row[at] = row[at].flip(),
                Step::Close(at) => _ = row.drain(at..at + 2),
                Step::Twist(..) => {}
            }
        }
        row[self.split..].reverse();
        row
    }

    pub fn place(&self, axis: usize) -> usize {
        self.row.iter().position(|own| *own == axis).expect("the leg is still there")
    }

    /// The leg at this place passes over the next, or with `under` beneath it.
    pub fn swap(&mut self, at: usize, under: bool) {
        self.braids_anyons |= self.braiding() == Braiding::Anyonic;
        self.pass(at, under);
    }

    fn pass(&mut self, at: usize, under: bool) {
        self.row.swap(at, at + 1);
        self.steps.push(Step::Swap(at, under && self.braiding() == Braiding::Anyonic));
    }

    pub fn twist(&mut self, axis: usize, inverse: bool) {
        self.braids_anyons |= self.braiding() == Braiding::Anyonic;
        self.turn(self.place(axis), inverse);
    }

    fn turn(&mut self, at: usize, inverse: bool) {
        self.steps.extend((self.braiding() != Braiding::Bosonic).then_some(Step::Twist(at, inverse)));
    }

    pub fn flip(&mut self, axis: usize, inverse: bool) {
        self.braids_anyons |= self.braiding() == Braiding::Anyonic;
        self.steps.push(Step::Flip(self.place(axis), inverse));
    }

    /// Joins the leg at this place to the next, without a twist.
    pub fn close(&mut self, at: usize) {
        self.closed.push([self.row.remove(at), self.row.remove(at)]);
        self.split = self.split.min(self.row.len());
        self.steps.push(Step::Close(at));
    }

    /// Takes the first `count` legs around the tensor to the end, so that no two cross.
    pub fn rotate(&mut self, count: usize) {
        let len = self.row.len();
        // Passing over all the others leaves a curl, which a twist takes out.
        if 2 * count <= len {
            for _ in 0..count {
                self.turn(0, false);
                (0..len - 1).for_each(|at| self.pass(at, false));
            }
        } else {
            for _ in count..len {
                (0..len - 1).rev().for_each(|at| self.pass(at, true));
                self.turn(0, true);
            }
        }
    }

    /// Puts the source's `axes` in this order, the first `split` in the codomain. Where two cross, `is_under` says of
    /// the left and the right one whether the left passes beneath.
    pub fn braid(&mut self, axes: &[usize], split: usize, mut is_under: impl FnMut(usize, usize) -> bool) {
        for (place, axis) in Self::row_of(axes, split).into_iter().enumerate() {
            for at in (place..self.place(axis)).rev() {
                self.swap(at, is_under(self.row[at], axis));
            }
        }
        self.split = split;
    }

    /// As [`Move::braid`] without a crossing. False if that cannot be done.
    pub fn transpose(&mut self, axes: &[usize], split: usize) -> bool {
        let row = Self::row_of(axes, split);
        self.rotate(row.first().map_or(0, |first| self.place(*first)));
        self.split = split;
        self.row == row
    }

    /// The order of `axes` in the row. It is its own inverse.
    pub fn row_of(axes: &[usize], split: usize) -> Dims {
        axes[..split].iter().chain(axes[split..].iter().rev()).copied().collect()
    }

    fn braiding(&self) -> Braiding {
        self.source.symmetry().braiding()
    }
}
