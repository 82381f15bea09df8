//! What is left of a matrix during a reduction. Each step reads it once: the update that the step before owes is made
//! in the same pass as this step's products.

use faer::prelude::*;
use pulp::{Simd, WithSimd};

use crate::field::Field;

/// Columns go through the registers in groups of this many.
const GROUP: usize = 4;

/// The part of a real matrix that repays one more thread in a pass.
const BYTES_PER_THREAD: usize = 256 << 10;

/// Rows are padded with zeros to whole cache lines, and columns to whole groups. So are all vectors here.
pub(super) struct Trailing<T> {
    /// The matrix starts at `start`, on a cache line.
    data: Vec<T>,
    start: usize,
    shape: (usize, usize),
    height: usize,
    stride: usize,
    /// Only the lower triangle is kept up, and around the diagonal, whole squares of one cache line.
    is_hermitian: bool,
    /// Column `j` has yet to get `factors[j]` of each of these.
    owed: [Vec<T>; 2],
    factors: Vec<[T; 2]>,
}

impl<T: Field> Trailing<T> {
    const LINE: usize = 64 / size_of::<T>();

    pub fn new(a: MatRef<T>, is_hermitian: bool) -> Self {
        let (height, width) = (a.nrows().next_multiple_of(Self::LINE), a.ncols().next_multiple_of(GROUP));
        // An odd number of lines spreads the columns over the sets of the cache.
        let (stride, zero) = (height | Self::LINE, T::of(0.0));
        let mut data = vec![zero; stride * width + Self::LINE];
        let start = data.as_ptr().addr().wrapping_neg() % 64 / size_of::<T>();
        MatMut::from_column_major_slice_mut(&mut data[start..][..stride * width], stride, width)
            .get_mut(..a.nrows(), ..a.ncols())
            .copy_from(a);
        let (owed, factors) = ([(); 2].map(|()| vec![zero; height]), vec![[zero; 2]; width]);
        Self { data, start, shape: a.shape(), height, stride, is_hermitian, owed, factors }
    }

    pub fn matrix(&self) -> MatRef<'_, T> {
        MatRef::from_column_major_slice_with_stride(
            &self.data[self.start..],
            self.shape.0,
            self.shape.1,
            self.stride,
        )
    }

    /// Column `j`, without what it is owed.
    pub fn stored(&self, j: usize) -> &[T] {
        &self.data[self.start + j * self.stride..][..self.height]
    }

    /// Column `j` with what it is owed, and with zeros above the row `first`. It is owed nothing afterwards.
    pub fn column(&mut self, j: usize, first: usize) -> Vec<T> {
        let ([a, b], mut column) =
            (std::mem::replace(&mut self.factors[j], [T::of(0.0); 2]), self.stored(j).to_vec());
        column[..first].fill(T::of(0.0));
        for ((x, p), q) in column[first..].iter_mut().zip(&self.owed[0][first..]).zip(&self.owed[1][first..])
        {
            *x += a * *p + b * *q;
        }
        column
    }

    pub fn keep(&mut self, j: usize, column: &[T]) {
        self.data[self.start + j * self.stride..][..self.height].copy_from_slice(column);
    }

    /// Each column `j` from `first` on is to lose `factors(j)` of the two `vectors`.
    pub fn owe(&mut self, first: usize, vectors: [Vec<T>; 2], factors: impl Fn(usize) -> [T; 2]) {
        self.owed = vectors;
        (first..self.shape.1).for_each(|j| self.factors[j] = factors(j).map(|factor| -factor));
    }

    /// Brings the columns from `first` on up to date, from the row `top` on. Returns `u†·column` for each, and their
    /// sum, each times `weight(j, column, u†·column)`. In a Hermitian matrix, the first covers the squares around the
    /// diagonal and what lies below, and the second only what lies below.
    pub fn pass(
        &mut self,
        first: usize,
        top: usize,
        u: &[T],
        weight: impl Fn(usize, &[T], T) -> T + Sync,
    ) -> (Vec<T>, Vec<T>) {
        let (width, count, zero) = (self.factors.len(), self.threads(first), T::of(0.0));
        let (mut dots, mut sums) = (vec![zero; width], vec![zero; count * self.height]);
        let mut from = first - first % GROUP;
        let (mut data, mut free_dots) =
            (&mut self.data[self.start + from * self.stride..], &mut dots[from..]);
        let share = |(number, sum): (usize, _)| {
            // Equal shares of the area.
            let later =
                ((count - 1 - number) as f64 / count as f64).powf(if self.is_hermitian { 0.5 } else { 1.0 });
            let len = width - from - (later * (width - first) as f64) as usize / GROUP * GROUP;
            let (data, dots) = (data.split_off_mut(..len * self.stride)?, free_dots.split_off_mut(..len)?);
            let (owed, factors, stride) = (&self.owed, &self.factors[..], self.stride);
            let is_hermitian = self.is_hermitian;
            from += len;
            Some(Share {
                data,
                stride,
                first: from - len,
                top,
                is_hermitian,
                owed,
                factors,
                u,
                weight: &weight,
                dots,
                sum,
            })
        };
        let shares = Vec::from_iter(sums.chunks_mut(self.height).enumerate().filter_map(share));
        tensorhlo_machine::map(shares, count, |share| tensorhlo_machine::vectors().dispatch(share));
        for other in sums.split_off(self.height).chunks(self.height) {
            sums.iter_mut().zip(other).for_each(|(sum, x)| *sum += *x);
        }
        (dots, sums)
    }

    fn threads(&self, first: usize) -> usize {
        let elements = (self.shape.0 - first) * (self.shape.1 - first) / (1 + usize::from(self.is_hermitian));
        let most = (elements * size_of::<T>() * if T::IS_REAL { 1 } else { 2 }) / BYTES_PER_THREAD;
        most.clamp(1, tensorhlo_machine::threads())
    }
}

/// Some groups of columns, from `first` on.
struct Share<'a, T, W> {
    data: &'a mut [T],
    stride: usize,
    first: usize,
    top: usize,
    is_hermitian: bool,
    owed: &'a [Vec<T>; 2],
    factors: &'a [[T; 2]],
    u: &'a [T],
    weight: &'a W,
    dots: &'a mut [T],
    sum: &'a mut [T],
}

impl<T: Field, W: Fn(usize, &[T], T) -> T> WithSimd for Share<'_, T, W> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (line, height, zero) = (Trailing::<T>::LINE, self.sum.len(), T::splat(simd, T::of(0.0)));
        for (group, dots) in self.dots.chunks_exact_mut(GROUP).enumerate() {
            let first = self.first + group * GROUP;
            let top = if self.is_hermitian { first } else { self.top } / line * line;
            let mut chunks = self.data[group * GROUP * self.stride..].chunks_mut(self.stride);
            let mut columns: [&mut [T]; GROUP] =
                std::array::from_fn(|_| &mut chunks.next().expect("groups are whole")[..height]);
            // Complex factors take two registers each, so half a group fills them.
            for (half, columns) in columns.chunks_exact_mut(2).enumerate() {
                let [x, y] = columns else { unreachable!("there are two") };
                let ([a, b], [c, d]) = (self.factors[first + 2 * half], self.factors[first + 2 * half + 1]);
                let (a, b, c, d) =
                    (T::splat(simd, a), T::splat(simd, b), T::splat(simd, c), T::splat(simd, d));
                let (x, y) = (vectors_mut::<T, S>(&mut x[top..]), vectors_mut::<T, S>(&mut y[top..]));
                let [p, q, u] = [&self.owed[0][top..], &self.owed[1][top..], &self.u[top..]]
                    .map(bytemuck::cast_slice::<T, T::Vector<S>>);
                let (y, p, q, u) = (&mut y[..x.len()], &p[..x.len()], &q[..x.len()], &u[..x.len()]);
                // Two pairs of sums take turns, so that neither waits for its last addition.
                let ([mut x_sum, mut y_sum], mut others) = ([zero; 2], [zero; 2]);
                for i in 0..x.len() {
                    x[i] = T::mul_add::<S, false>(
                        simd,
                        [a, p[i], T::mul_add::<S, false>(simd, [b, q[i], x[i]])],
                    );
                    y[i] = T::mul_add::<S, false>(
                        simd,
                        [c, p[i], T::mul_add::<S, false>(simd, [d, q[i], y[i]])],
                    );
                    let sums = [
                        T::mul_add::<S, true>(simd, [u[i], x[i], x_sum]),
                        T::mul_add::<S, true>(simd, [u[i], y[i], y_sum]),
                    ];
                    [x_sum, y_sum] = std::mem::replace(&mut others, sums);
                }
                dots[2 * half] = T::total(simd, x_sum) + T::total(simd, others[0]);
                dots[2 * half + 1] = T::total(simd, y_sum) + T::total(simd, others[1]);
            }
            let below = (top + if self.is_hermitian { line } else { 0 }).min(height);
            let sum = vectors_mut::<T, S>(&mut self.sum[below..]);
            let (mut weights, mut parts): ([_; GROUP], [&[T::Vector<S>]; GROUP]) =
                ([zero; GROUP], [&[]; GROUP]);
            for j in 0..GROUP {
                weights[j] = T::splat(simd, (self.weight)(first + j, columns[j], dots[j]));
                parts[j] = &bytemuck::cast_slice(&columns[j][below..])[..sum.len()];
            }
            for (i, sum) in sum.iter_mut().enumerate() {
                let mut total = *sum;
                for j in 0..GROUP {
                    total = T::mul_add::<S, false>(simd, [weights[j], parts[j][i], total]);
                }
                *sum = total;
            }
        }
    }
}

#[inline(always)]
fn vectors_mut<T: Field, S: Simd>(elements: &mut [T]) -> &mut [T::Vector<S>] {
    bytemuck::cast_slice_mut(elements)
}
