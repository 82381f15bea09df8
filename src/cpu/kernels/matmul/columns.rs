//! A box of columns, cut into vectors, and the copy that packs it.

use std::ops::Range;

use pulp::Simd;

use super::blocking::{DEPTH, Shape};
use super::micro::sizes;
use crate::cpu::call::{Axis, OUT, RHS};
use crate::cpu::kernels::scalar::Scalar;
use crate::cpu::kernels::{copy, tiles};

/// So many steps are packed at a time. They use whole lines, whether the operand is contiguous in steps or in columns.
const STEPS: usize = 16;

pub(super) struct Columns {
    pub vectors: Vec<Vector>,
    /// For each lane of each vector, its offset in the result, and in the operand.
    pub targets: Vec<usize>,
    sources: Vec<usize>,
    pub is_packed: bool,
    /// The vectors that are packed one by one, and those that lie side by side in fours.
    singles: Vec<usize>,
    fours: Vec<[usize; 4]>,
}

pub(super) struct Vector {
    /// Where it starts in the result, and in the operand or its packed copy.
    pub out: usize,
    pub operand: usize,
    /// The lanes that no earlier vector has. The last one of a run steps back, so as to be whole.
    pub own: Range<u8>,
    /// Its lanes lie side by side in the result.
    pub is_stored_whole: bool,
    is_loaded_whole: bool,
}

/// For each block of [`STEPS`], a bit for every step from which four lie side by side in the columns' operand.
pub(super) fn fours(steps: &[[usize; 2]]) -> Vec<u16> {
    let bit =
        |(k, four): (usize, &[[usize; 2]])| u16::from((1..4).all(|i| four[i][1] == four[0][1] + i)) << k;
    steps.chunks(STEPS).map(|some| some.windows(4).enumerate().map(bit).sum()).collect()
}

impl Columns {
    pub fn new(tile: &[Axis], shape: &Shape) -> Self {
        let (&Shape { lanes, width, .. }, offsets) = (shape, tiles::offsets(tile));
        let (run, count) = (tiles::size(&tile[..shape.choices.run_axes]), offsets.len() / lanes + 1);
        let [mut targets, mut sources] = [(); 2].map(|()| Vec::with_capacity(count * lanes));
        let mut vectors = Vec::with_capacity(count);
        for run in offsets.chunks(run) {
            for first in (0..run.len()).step_by(lanes) {
                let start = first.min(run.len().saturating_sub(lanes));
                let own = (first - start) as u8..lanes.min(run.len() - start) as u8;
                let (columns, first_lane) = (&run[start..][..own.end.into()], targets.len());
                let ([out, _, operand], last) = (columns[0], columns[columns.len() - 1]);
                for (offsets, b) in [(&mut targets, OUT), (&mut sources, RHS)] {
                    offsets.extend(columns.iter().map(|at| at[b]));
                    // Lanes past the end repeat the last column, and are never stored.
                    offsets.resize(first_lane + lanes, last[b]);
                }
                let follow =
                    |offsets: &[usize]| offsets[first_lane..].windows(2).all(|pair| pair[0] + 1 == pair[1]);
                vectors.push(Vector {
                    out,
                    operand,
                    own,
                    is_stored_whole: follow(&targets),
                    is_loaded_whole: follow(&sources),
                });
            }
        }
        let is_packed = shape.choices.packs_columns || vectors.iter().any(|vector| !vector.is_loaded_whole);
        let mut columns =
            Self { vectors, targets, sources, is_packed, singles: Vec::new(), fours: Vec::new() };
        if is_packed {
            columns.pair_up(lanes);
            let panel = width * shape.group(DEPTH).block_size();
            for (v, vector) in columns.vectors.iter_mut().enumerate() {
                vector.operand = (v / width * panel + v % width) * lanes;
            }
        }
        columns
    }

    /// Finds the vectors that one transposition can pack together.
    fn pair_up(&mut self, lanes: usize) {
        let sources = |v: usize| &self.sources[v * lanes..][..lanes];
        let mut order = Vec::from_iter(0..self.vectors.len());
        order.sort_unstable_by_key(|v| sources(*v)[0]);
        let is_next = |a: usize, b: usize| sources(a).iter().zip(sources(b)).all(|(a, b)| a + 1 == *b);
        for neighbours in order.chunk_by(|a, b| lanes >= 4 && is_next(*a, *b)) {
            let (fours, rest) = neighbours.as_chunks();
            self.fours.extend(fours);
            self.singles.extend(rest);
        }
    }

    /// Copies the box so that each panel's vectors follow each other, step by step.
    ///
    /// # Safety
    /// `from` has the box at each of `steps`, `fours` are their [`fours`], and `to` has room for whole panels of the deepest box.
    #[inline(always)]
    pub unsafe fn pack<S: Simd, T: Scalar>(
        &self,
        from: *const T,
        steps: &[[usize; 2]],
        fours: &[u16],
        to: *mut T,
    ) {
        let (lanes, width) = sizes::<S, T>();
        let pitch = lanes * width;
        // SAFETY: passed on from the caller; `singles` and `fours` are numbers of vectors.
        unsafe {
            let sources = |v: usize| self.sources.get_unchecked(v * lanes..(v + 1) * lanes);
            for (k, step) in steps.iter().enumerate().take_while(|_| !self.fours.is_empty()) {
                for four in &self.fours {
                    let targets = four.map(|v| to.add(self.vectors.get_unchecked(v).operand + k * pitch));
                    copy::transpose(from.add(step[1]), sources(four[0]), targets);
                }
            }
            for (block, (some, starts)) in steps.chunks(STEPS).zip(fours).enumerate() {
                for &v in &self.singles {
                    let (vector, mut offsets) = (self.vectors.get_unchecked(v), [0; 16]);
                    let to = to.add(vector.operand + block * STEPS * pitch);
                    offsets[..lanes].copy_from_slice(sources(v));
                    if vector.is_loaded_whole {
                        for (k, step) in some.iter().enumerate() {
                            from.add(offsets[0] + step[1]).copy_to_nonoverlapping(to.add(k * pitch), lanes);
                        }
                        continue;
                    }
                    let mut k = 0;
                    while let Some(step) = some.get(k) {
                        if lanes >= 4 && starts >> k & 1 == 1 {
                            let targets = [0, 1, 2, 3].map(|i| to.add((k + i) * pitch));
                            copy::transpose(from.add(step[1]), &offsets[..lanes], targets);
                            k += 4;
                        } else {
                            (0..lanes).for_each(|lane| {
                                *to.add(k * pitch + lane) = *from.add(step[1] + offsets[lane])
                            });
                            k += 1;
                        }
                    }
                }
            }
        }
    }
}
