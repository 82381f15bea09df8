//! Contractions as matrix products, straight from and into any strided layout.
//!
//! One operand is the *columns*, and is read in vectors. The other is the *rows*, and is read one number at a
//! time. Every index goes through a table of offsets, so an operand is copied only where that pays, and then one
//! cache-sized box at a time. In here `LHS` is the rows and `RHS` the columns, whichever operands those are.

mod blocking;
mod micro;

use std::ops::Range;

use pulp::{Simd, WithSimd};

pub(super) use self::blocking::Shape;
use self::micro::{Panels, Real};
use super::copy::Copy;
use super::machine::LINE;
use super::scalar::Scalar;
use super::tiles::{self, Tiles};
use super::{Operands, machine, progress, threads};
use crate::cpu::call::{Axis, LHS, OUT, RHS};
use crate::types::DType;

pub(super) struct Matmul {
    swapped: bool,
    batch: Tiles<()>,
    rows: Tiles<Rows>,
    columns: Tiles<Columns>,
    depth: Tiles<Depth>,
    /// For each shape of row box and of depth box, the copy that packs it; none if rows are read in place.
    row_packers: Vec<Vec<Copy>>,
    /// How many tasks share the column boxes of one row box.
    column_parts: usize,
    /// The elements of scratch for the packed columns, and for the packed rows.
    scratch: [usize; 2],
    pub cycles: f64,
}

struct Rows {
    /// In the result, and in the operand or its packed copy.
    offsets: Vec<[usize; 3]>,
    shape: usize,
}

struct Columns {
    offsets: Vec<[usize; 3]>,
    /// For each vector of columns, whether it is whole and contiguous: in the result, and in the operand.
    is_contiguous: Vec<[bool; 2]>,
    is_packed: bool,
}

struct Depth {
    /// For each step, the offset in the rows and in the columns: for columns in place, and for packed ones.
    steps: [Vec<[usize; 2]>; 2],
    shape: usize,
}

impl Matmul {
    pub fn new(shape: Shape) -> Self {
        let Shape {
            groups: [batch, rows, columns, depth],
            lanes,
            width,
            element_size,
            packs_rows,
            packs_columns,
            ..
        } = &shape;
        // An odd number of lines between packed rows spreads them over the cache.
        let pitch = ((depth.block_size() * element_size).next_multiple_of(2 * LINE) + LINE) / element_size;
        let (mut row_shapes, mut depth_shapes) = (Vec::new(), Vec::new());
        let rows = Tiles::new(&rows.axes, &rows.blocks, |tile| {
            let mut offsets = tiles::offsets(tile);
            offsets.iter_mut().enumerate().filter(|_| *packs_rows).for_each(|(i, at)| at[LHS] = i * pitch);
            row_shapes.push(tile.to_vec());
            Rows { offsets, shape: row_shapes.len() - 1 }
        });
        let depth = Tiles::new(&depth.axes, &depth.blocks, |tile| {
            let offsets = tiles::offsets(tile);
            let step = |is_packed, k, at: &[usize; 3]| {
                [if *packs_rows { k } else { at[LHS] }, if is_packed { k * lanes * width } else { at[RHS] }]
            };
            depth_shapes.push(tile.to_vec());
            let steps = [false, true]
                .map(|is_packed| offsets.iter().enumerate().map(|(k, at)| step(is_packed, k, at)).collect());
            Depth { steps, shape: depth_shapes.len() - 1 }
        });
        let columns = Tiles::new(&columns.axes, &columns.blocks, |tile| {
            let offsets = tiles::offsets(tile);
            let follow = |vector: &[[usize; 3]], b: usize| {
                vector.len() == *lanes && vector.windows(2).all(|pair| pair[1][b] == pair[0][b] + 1)
            };
            let is_contiguous: Vec<[bool; 2]> =
                offsets.chunks(*lanes).map(|vector| [OUT, RHS].map(|b| follow(vector, b))).collect();
            Columns {
                is_packed: *packs_columns || is_contiguous.iter().any(|[_, operand]| !operand),
                offsets,
                is_contiguous,
            }
        });
        let packer = |rows: &[Axis], depth: &[Axis]| {
            let dense = |axes: &[Axis], first: usize| {
                let packed = |(i, axis): (usize, &Axis)| Axis {
                    strides: [first * tiles::size(&axes[..i]), axis.strides[LHS], 0],
                    ..*axis
                };
                Vec::from_iter(axes.iter().enumerate().map(packed))
            };
            Copy::new(
                &crate::cpu::call::simplify(&[dense(depth, 1), dense(rows, pitch)].concat()),
                *element_size,
            )
        };
        let row_packers = row_shapes
            .iter()
            .filter(|_| *packs_rows)
            .map(|rows| depth_shapes.iter().map(|depth| packer(rows, depth)).collect())
            .collect();
        let scratch = [
            columns.full().offsets.len().next_multiple_of(lanes * width) * depth.full().steps[0].len(),
            if *packs_rows { rows.full().offsets.len() * pitch } else { 0 },
        ];
        let Shape { swapped, column_parts, cycles, .. } = shape;
        Self {
            swapped,
            batch: Tiles::points(&batch.axes),
            rows,
            columns,
            depth,
            row_packers,
            column_parts,
            scratch,
            cycles,
        }
    }

    /// # Safety
    /// The loops stay inside the buffers.
    pub unsafe fn run<T: Scalar>(&self, mut operands: Operands<T>) {
        if self.swapped {
            operands = Operands {
                lhs: operands.rhs,
                rhs: operands.lhs,
                conj: [operands.conj[1], operands.conj[0]],
                ..operands
            };
        }
        let operands = &operands;
        threads::split(self.batch.len() * self.rows.len() * self.column_parts, self.cycles, &|tasks| {
            machine::with_scratch((self.scratch[0] + self.scratch[1]) * size_of::<T>(), |scratch| {
                machine::ARCH.dispatch(Tasks { matmul: self, tasks, operands, scratch: scratch.cast() });
            });
        });
    }
}

/// Made only by [`Matmul::run`], whose caller vouches for the buffers.
struct Tasks<'a, T> {
    matmul: &'a Matmul,
    tasks: Range<usize>,
    operands: &'a Operands<T>,
    scratch: *mut T,
}

impl<T: Scalar> WithSimd for Tasks<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // SAFETY: see `Tasks`.
        unsafe {
            match T::DTYPE {
                DType::F32 | DType::C64 => self.run::<S, f32>(simd),
                DType::F64 | DType::C128 => self.run::<S, f64>(simd),
                other => panic!("no matrix product for {other}"),
            }
        }
    }
}

impl<T: Scalar> Tasks<'_, T> {
    /// `T` is `R`, or a pair of them.
    #[inline(always)]
    unsafe fn run<S: Simd, R: Real>(self, simd: S) {
        let Self { matmul, scratch, .. } = self;
        let (packed_rows, mut in_scratch) = (scratch.wrapping_add(matmul.scratch[0]), None);
        let (parts, boxes, row_boxes) = (matmul.column_parts, matmul.columns.len(), matmul.rows.len());
        let (mut part, mut row_box) = (self.tasks.start % parts, self.tasks.start / parts % row_boxes);
        let mut batches = matmul.batch.iter(self.tasks.start / parts / row_boxes..matmul.batch.len());
        let (mut batch, mut work) = (batches.next(), 0);
        for _ in self.tasks {
            let (Some((batch_at, ())), (row_at, rows)) = (batch, matmul.rows.get(row_box)) else { break };
            let own = if parts == 1 { 0..boxes } else { boxes * part / parts..boxes * (part + 1) / parts };
            for (k, (depth_at, depth)) in matmul.depth.all().enumerate() {
                let mut here = self.operands.offset(batch_at).offset(row_at).offset(depth_at);
                here.accumulate |= k > 0;
                // SAFETY: the boxes are parts of the loops, and the scratch has room for the largest.
                unsafe {
                    if let Some(packers) = matmul.row_packers.get(rows.shape) {
                        packers[depth.shape].run_here(Operands {
                            out: packed_rows,
                            conj: [false; 2],
                            alpha: T::ONE,
                            accumulate: false,
                            ..here
                        });
                        here.lhs = packed_rows;
                    }
                    for (column_at, columns) in matmul.columns.iter(own.clone()) {
                        let mut operands = here.offset(column_at);
                        if columns.is_packed {
                            let wanted = Some((operands.rhs, std::ptr::from_ref(columns), depth.shape));
                            if std::mem::replace(&mut in_scratch, wanted) != wanted {
                                micro::pack::<S, T>(operands.rhs, columns, &depth.steps[0], scratch);
                            }
                            operands.rhs = scratch;
                        }
                        Panels { operands, columns, steps: &depth.steps[usize::from(columns.is_packed)] }
                            .run::<S, R>(simd, &rows.offsets);
                        work += rows.offsets.len() * columns.offsets.len() * depth.steps[0].len();
                    }
                }
                if work > 1 << 20 {
                    progress::add(std::mem::take(&mut work));
                }
            }
            part = if part + 1 < parts { part + 1 } else { 0 };
            row_box = if part > 0 {
                row_box
            } else if row_box + 1 < row_boxes {
                row_box + 1
            } else {
                0
            };
            if part == 0 && row_box == 0 {
                batch = batches.next();
            }
        }
        progress::add(work);
    }
}
