//! A box of columns, cut into vectors, and the copy that packs it.

use std::ops::Range;

use pulp::Simd;

use super::blocking::{DEPTH, Shape};
use super::micro::sizes;
use crate::cpu::call::{Axis, OUT, RHS};
use crate::cpu::kernels::scalar::Scalar;
use crate::cpu::kernels::{copy, tiles};

/// So many steps are packed at a time. They use whole lines, whether the operand is contiguous in steps or in columns.
pub(super) const STEPS: usize = 16;

#[derive(Default)]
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
    source: usize,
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
        let [targets, sources] = [(); 2].map(|()| Vec::with_capacity(count * lanes));
        let mut columns = Self { vectors: Vec::with_capacity(count), targets, sources, ..Self::default() };
        offsets.chunks(run).for_each(|run| columns.push_run(run, lanes));
        columns.finish(shape.choices.packs_columns, [lanes, width], shape.group(DEPTH).block_size());
        columns
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.vectors.clear();
        self.fours.clear();
        [&mut self.targets, &mut self.sources, &mut self.singles].into_iter().for_each(Vec::clear);
    }

    /// Adds the columns with these offsets. No vector spans two runs.
    pub fn push_run(&mut self, run: &[[usize; 3]], lanes: usize) {
        for first in (0..run.len()).step_by(lanes) {
            let start = first.min(run.len().saturating_sub(lanes));
            let own = (first - start) as u8..lanes.min(run.len() - start) as u8;
            let (columns, first_lane) = (&run[start..][..own.end.into()], self.targets.len());
            let ([out, _, source], last) = (columns[0], columns[columns.len() - 1]);
            for (offsets, b) in [(&mut self.targets, OUT), (&mut self.sources, RHS)] {
                offsets.extend(columns.iter().map(|at| at[b]));
                // Lanes past the end repeat the last column, and are never stored.
                offsets.resize(first_lane + lanes, last[b]);
            }
            let follow =
                |offsets: &[usize]| offsets[first_lane..].windows(2).all(|pair| pair[0] + 1 == pair[1]);
            let (is_stored_whole, is_loaded_whole) = (follow(&self.targets), follow(&self.sources));
            self.vectors.push(Vector { out, operand: source, source, own, is_stored_whole, is_loaded_whole });
        }
    }

    /// Adds at least `lanes` columns that lie side by side in both buffers. A box has only such lines, or only runs.
    #[inline(always)]
    pub fn push_line(&mut self, start: [usize; 3], len: usize, lanes: usize) {
        self.vectors.extend((0..len.div_ceil(lanes)).map(|v| {
            let at = (v * lanes).min(len - lanes);
            let (source, own) = (start[RHS] + at, (v * lanes - at) as u8..lanes as u8);
            Vector {
                out: start[OUT] + at,
                operand: source,
                source,
                own,
                is_stored_whole: true,
                is_loaded_whole: true,
            }
        }));
    }

    /// Lays out the packed copy for `depth` steps, if it `packs` or cannot do without.
    #[inline(always)]
    pub fn finish(&mut self, packs: bool, [lanes, width]: [usize; 2], depth: usize) {
        self.is_packed =
            packs || !self.sources.is_empty() && self.vectors.iter().any(|vector| !vector.is_loaded_whole);
        if self.is_packed {
            if self.sources.is_empty() {
                self.singles.extend(0..self.vectors.len())
            } else {
                self.pair_up(lanes)
            }
            for (v, vector) in self.vectors.iter_mut().enumerate() {
                vector.operand = (v / width * width * depth + v % width) * lanes;
            }
        }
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
                    if vector.is_loaded_whole {
                        for (k, step) in some.iter().enumerate() {
                            from.add(vector.source + step[1])
                                .copy_to_nonoverlapping(to.add(k * pitch), lanes);
                        }
                        continue;
                    }
                    offsets[..lanes].copy_from_slice(sources(v));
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
