//! `out = α · lhs` between any two layouts, box by box. A box covers whole cache lines on both sides.

use super::scalar::Scalar;
use super::tiles::{self, Tiles};
use super::{Operands, threads};
use crate::cpu::call::{Axis, LHS, OUT};

/// The bytes that a box should have side by side, in both source and result.
const RUN_BYTES: usize = 384;
/// The least bytes in a box, so that stepping to the next one costs little.
const BOX_BYTES: usize = 8 << 10;
const NANOSECONDS_PER_BYTE: f64 = 0.08;

pub(super) struct Copy {
    tiles: Tiles<Tile>,
    nanoseconds: f64,
}

/// A box as rows that are contiguous in the result.
struct Tile {
    /// Where each row starts, in the order of the source's memory.
    rows: Vec<[usize; 3]>,
    columns: Columns,
}

enum Columns {
    /// This many, and contiguous in the source too.
    Run(usize),
    /// The source offset of each.
    Gather(Vec<usize>),
}

impl Copy {
    /// `axes` are innermost first.
    pub fn new(axes: &[Axis], element_size: usize) -> Self {
        let mut blocks = vec![1; axes.len()];
        let total: usize = axes.iter().map(|axis| axis.extent).product();
        let mut run = RUN_BYTES / element_size;
        tiles::grow(axes, &mut blocks, LHS, run);
        loop {
            tiles::grow(axes, &mut blocks, OUT, run);
            if blocks.iter().product::<usize>() >= total.min(BOX_BYTES / element_size) {
                break;
            }
            run *= 2;
        }
        Self {
            tiles: Tiles::new(axes, &blocks, Tile::new),
            nanoseconds: (total * element_size) as f64 * NANOSECONDS_PER_BYTE,
        }
    }

    /// # Safety
    /// The loops stay inside the buffers.
    pub unsafe fn run<T: Scalar>(&self, operands: Operands<T>) {
        let operands = &operands;
        threads::split(self.tiles.len(), self.nanoseconds, &|range| {
            // SAFETY: a box is part of the loops.
            self.tiles.visit(range, |at, tile| unsafe { tile.run(operands.offset(at)) });
        });
    }
}

impl Tile {
    fn new(axes: &[Axis]) -> Self {
        let is_run = axes
            .first()
            .is_some_and(|axis| axis.strides[OUT] == 1 && axis.strides[LHS] == 1 && axis.extent >= 8);
        let (mut width, mut taken) = (1, 0);
        while axes.get(taken).is_some_and(|axis| axis.strides[OUT] == width)
            && width < if is_run { 2 } else { 32 }
        {
            width *= axes[taken].extent;
            taken += 1;
        }
        let mut rows = axes[taken..].to_vec();
        rows.sort_by_key(|axis| axis.strides[LHS]);
        let gather = || Columns::Gather(tiles::offsets(&axes[..taken]).iter().map(|at| at[LHS]).collect());
        Self { rows: tiles::offsets(&rows), columns: if is_run { Columns::Run(width) } else { gather() } }
    }

    unsafe fn run<T: Scalar>(&self, operands: Operands<T>) {
        let Operands { alpha, conj: [conj, _], accumulate, .. } = operands;
        // SAFETY: passed on from the caller.
        unsafe {
            match (accumulate, alpha == T::ONE) {
                (false, true) if !conj => self.each(operands, |out, x| *out = x),
                (false, true) => self.each(operands, |out, x| *out = x.conj()),
                (false, false) => self.each(operands, |out, x| *out = alpha.times(x.conj_if(conj))),
                (true, true) => self.each(operands, |out, x| *out = (*out).plus(x.conj_if(conj))),
                (true, false) => {
                    self.each(operands, |out, x| *out = (*out).plus(alpha.times(x.conj_if(conj))))
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn each<T: Scalar>(&self, operands: Operands<T>, store: impl Fn(*mut T, T)) {
        for row in &self.rows {
            let Operands { out, lhs, .. } = operands.offset(*row);
            // SAFETY: rows and columns together are the box.
            unsafe {
                match &self.columns {
                    Columns::Run(len) => (0..*len).for_each(|i| store(out.add(i), *lhs.add(i))),
                    Columns::Gather(from) => {
                        from.iter().enumerate().for_each(|(i, at)| store(out.add(i), *lhs.add(*at)))
                    }
                }
            }
        }
    }
}
