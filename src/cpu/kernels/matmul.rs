//! A contraction as loops around faer's matrix product, which takes any strides.

use faer::linalg::matmul::matmul_with_conj;
use faer::traits::ComplexField;
use faer::{Accum, Conj, MatMut, MatRef, Par};

use super::scalar::Scalar;
use super::tiles::Tiles;
use super::{Operands, progress, threads};
use crate::cpu::call::{Axis, LHS, OUT, RHS};
use crate::types::{DType, c64, c128};

const NANOSECONDS_PER_MULTIPLY_ADD: f64 = 0.06;

pub(in crate::cpu) struct Matmul {
    /// Over the result; a box is the rows and columns of one product.
    products: Tiles<[Axis; 2]>,
    depth: Axis,
    outer_sums: Tiles<()>,
    nanoseconds: f64,
}

/// The axes that `absent` lacks and the other two buffers have: rows, columns or summed axes.
fn group(axes: &[Axis], absent: usize) -> impl Iterator<Item = &Axis> {
    axes.iter().filter(move |axis| (0..3).all(|buffer| (axis.strides[buffer] == 0) == (buffer == absent)))
}

/// The rows, columns and depth of the matrix product: the longest axis of each group.
fn matrix_axes(axes: &[Axis]) -> [Axis; 3] {
    let merit = |axis: &&Axis| (axis.extent.min(16), axis.strides.contains(&1), axis.extent);
    [RHS, LHS, OUT].map(|absent| group(axes, absent).max_by_key(merit).copied().unwrap_or(Axis::SINGLE))
}

fn group_sizes(axes: &[Axis]) -> [usize; 3] {
    [RHS, LHS, OUT].map(|absent| group(axes, absent).map(|axis| axis.extent).product())
}

impl Matmul {
    /// True if the matrices are large enough to beat plain loops.
    pub fn pays(axes: &[Axis]) -> bool {
        let [m, n, k] = group_sizes(axes);
        k > 1 && m * n > 1 && m.saturating_mul(n * k) >= 128
    }

    /// True if this layout runs at nearly full speed.
    pub fn suits(axes: &[Axis]) -> bool {
        let (inner, sizes) = (matrix_axes(axes), group_sizes(axes));
        let long = (0..3).all(|i| inner[i].extent >= sizes[i].min(96));
        let contiguous = |buffer: usize| {
            inner.iter().any(|axis| axis.strides[buffer] == 1)
                || inner.iter().all(|axis| axis.strides[buffer] == 0)
        };
        !Self::pays(axes) || (long && (0..3).all(contiguous))
    }

    pub fn new(axes: &[Axis]) -> Self {
        let [rows, columns, depth] = matrix_axes(axes);
        let mut outer = axes.to_vec();
        for inner in [rows, columns, depth] {
            outer.iter().position(|axis| *axis == inner).map(|at| outer.remove(at));
        }
        let (summed, open): (Vec<Axis>, Vec<Axis>) =
            outer.into_iter().partition(|axis| axis.strides[OUT] == 0);
        let nanoseconds =
            axes.iter().map(|axis| axis.extent as f64).product::<f64>() * NANOSECONDS_PER_MULTIPLY_ADD;
        let (threads, count) =
            (threads::count(nanoseconds), open.iter().map(|axis| axis.extent).product::<usize>());
        let mut blocks = [vec![rows.extent, columns.extent], vec![1; open.len()]].concat();
        if count < 8 * threads && count % threads != 0 {
            let longer = usize::from(columns.extent > rows.extent);
            blocks[longer] = blocks[longer].div_ceil(threads);
        }
        let products =
            Tiles::new(&[&[rows, columns], &open[..]].concat(), &blocks, |tile| [tile[0], tile[1]]);
        Self { products, depth, outer_sums: Tiles::points(&summed), nanoseconds }
    }

    /// # Safety
    /// The loops stay inside the buffers.
    pub(super) unsafe fn run<T: Scalar>(&self, operands: Operands<T>) {
        // SAFETY: passed on from the caller.
        unsafe {
            match T::DTYPE {
                DType::F32 => self.run_as::<T, f32>(operands),
                DType::F64 => self.run_as::<T, f64>(operands),
                DType::C64 => self.run_as::<T, c64>(operands),
                DType::C128 => self.run_as::<T, c128>(operands),
                other => panic!("no matrix product for {other}"),
            }
        }
    }

    /// `F` is `T`, under the name by which faer knows it.
    unsafe fn run_as<T: Scalar, F: Scalar + ComplexField>(&self, operands: Operands<T>) {
        let (operands, k) = (&operands, self.depth);
        let [conj_lhs, conj_rhs] = operands.conj.map(|conj| if conj { Conj::Yes } else { Conj::No });
        threads::split(self.products.len(), self.nanoseconds, &|range| {
            self.products.visit(range, |at, [m, n]| {
                let mut accum = if operands.accumulate { Accum::Add } else { Accum::Replace };
                self.outer_sums.visit(0..self.outer_sums.len(), |summed, ()| {
                    let Operands { out, lhs, rhs, alpha, .. } = operands.offset(at).offset(summed);
                    let step = |axis: &Axis, buffer: usize| axis.strides[buffer] as isize;
                    // SAFETY: the three matrices are parts of the loops, and `out` belongs to this box alone.
                    let (out, lhs, rhs) = unsafe {
                        (
                            MatMut::<F>::from_raw_parts_mut(
                                out.cast(),
                                m.extent,
                                n.extent,
                                step(m, OUT),
                                step(n, OUT),
                            ),
                            MatRef::<F>::from_raw_parts(
                                lhs.cast(),
                                m.extent,
                                k.extent,
                                step(m, LHS),
                                step(&k, LHS),
                            ),
                            MatRef::<F>::from_raw_parts(
                                rhs.cast(),
                                k.extent,
                                n.extent,
                                step(&k, RHS),
                                step(n, RHS),
                            ),
                        )
                    };
                    matmul_with_conj(
                        out,
                        accum,
                        lhs,
                        conj_lhs,
                        rhs,
                        conj_rhs,
                        F::from_number(alpha.to_number()),
                        Par::Seq,
                    );
                    accum = Accum::Add;
                });
                progress::add(m.extent * n.extent * k.extent * self.outer_sums.len());
            });
        });
    }
}
