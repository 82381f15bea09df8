//! The small matrices of a Krylov solver. Their sizes change at every step, so they go straight to the routines.

use tensorhlo_linalg::{Kind, Order, Routine};

use super::balance::PROBES;
use super::operator::Operator;
use super::ritz::{LARGEST_OFFSET, Wanted};
use super::vector::{inner, norm_of};
use crate::types::{DType, Type, c128};
use crate::{Error, Result, Tensor, ir};

/// What a column lacks is 0. A row below the square says what the space leaves out.
#[derive(Default)]
pub(super) struct Small {
    pub columns: Vec<Vec<c128>>,
}

/// The eigenvalues of a small matrix in the wanted order, and their vectors as columns.
pub(super) struct Eigensystem {
    pub values: Vec<c128>,
    pub vectors: Small,
}

impl Small {
    /// Of `operator`, on orthonormal `vectors`.
    pub fn projection(operator: &mut Operator, vectors: &[Tensor]) -> Result<Self> {
        let column = |vector: &Tensor| {
            operator.apply(vector).and_then(|image| vectors.iter().map(|own| inner(own, &image)).collect())
        };
        Ok(Self { columns: vectors.iter().map(column).collect::<Result<_>>()? })
    }

    fn at(&self, row: usize, column: usize) -> c128 {
        self.columns.get(column).and_then(|own| own.get(row)).copied().unwrap_or_default()
    }

    fn is_real(&self) -> bool {
        self.columns.iter().flatten().all(|entry| entry.im == 0.0)
    }

    fn times(&self, weights: &[c128], row: usize) -> c128 {
        weights.iter().enumerate().map(|(column, weight)| self.at(row, column) * weight).sum()
    }

    /// The first `rows` entries of this matrix times `weights`.
    pub fn apply(&self, weights: &[c128], rows: usize) -> Vec<c128> {
        (0..rows).map(|row| self.times(weights, row)).collect()
    }

    /// The norm of what the space leaves out of the image of this combination.
    pub fn residual(&self, weights: &[c128]) -> f64 {
        self.times(weights, self.columns.len()).norm()
    }

    /// The norm of what the space leaves out of the image of its last vector.
    pub fn coupling(&self) -> f64 {
        self.at(self.columns.len(), self.columns.len() - 1).norm()
    }

    /// The largest entry of `H - H†`, for the square part `H`.
    pub fn asymmetry(&self) -> f64 {
        let pairs = (0..self.columns.len()).flat_map(|row| (0..=row).map(move |column| (row, column)));
        pairs
            .map(|(row, column)| (self.at(row, column) - self.at(column, row).conj()).norm())
            .fold(0.0, f64::max)
    }

    /// The largest norm of a column, with `value` taken off the diagonal.
    pub fn spread(&self, value: c128) -> f64 {
        self.shifted(value).columns.iter().map(|column| norm_of(column)).fold(0.0, f64::max)
    }

    /// With `shift` taken off the diagonal of the square part.
    fn shifted(&self, shift: c128) -> Self {
        let mut columns = self.columns.clone();
        for (number, column) in columns.iter_mut().enumerate() {
            column[number] -= shift;
        }
        Self { columns }
    }

    /// For the matrix of an Arnoldi relation, the factor by which the map `A` is seen to miss two properties of a normal
    /// map: `‖A†·v‖ = ‖A·v‖`, and no step of the power method stretches less than the one before. Entries may be off
    /// by `rounding`.
    pub fn departure_from_normality(&self, rounding: f64) -> f64 {
        let n = self.columns.len();
        let row_norm = |row| norm_of(&Vec::from_iter((0..n).map(|column| self.at(row, column))));
        let imbalances = (0..n).map(|k| row_norm(k) / (norm_of(&self.columns[k]) + rounding));
        let imbalance = imbalances.fold(0.0, f64::max);

        // Unless the space is invariant, it knows only as many powers as it has dimensions.
        let count = if self.coupling() == 0.0 { PROBES } else { n.min(PROBES) };
        let mut power = vec![c128::ONE];
        let mut stretches = Vec::new();
        for _ in 0..count {
            power = self.apply(&power, n + 1);
            let stretch = norm_of(&power);
            stretches.push(stretch);
            if stretch == 0.0 {
                break;
            }
            power.iter_mut().for_each(|entry| *entry = entry.unscale(stretch));
        }
        let last = stretches.pop().unwrap_or_default() + rounding;
        let transient = stretches.iter().map(|stretch| (stretch / last).max(1.0)).product();
        imbalance.max(transient)
    }

    /// That of the square part; for the lowest values, that of its Hermitian part.
    pub fn eigensystem(&self, wanted: Wanted) -> Result<Eigensystem> {
        let n = self.columns.len();
        let (kind, order) = match wanted {
            Wanted::Lowest => (Kind::Eigh, Order::Lowest),
            Wanted::Dominant => (Kind::Eig, Order::Largest),
        };
        let routine = Routine::Decompose { kind, order, lifts: false, checks: false };
        let shapes = [[1, n], [n, n]];
        // An offset that dwarfs the rest is taken out, so that the routine's rounding errors are those of the rest.
        let offset = self.at(0, 0).re;
        let has_offset = (0..n).all(|k| (self.at(k, k).re - offset).abs() < offset.abs() / LARGEST_OFFSET);
        if wanted == Wanted::Lowest && has_offset {
            let [values, vectors] = self.shifted(offset.into()).run(routine, [n, n], shapes)?;
            let values = values.columns.iter().flatten().map(|value| value + offset).collect();
            return Ok(Eigensystem { values, vectors });
        }
        let [values, vectors] = self.run(routine, [n, n], shapes)?;
        Ok(Eigensystem { values: values.columns.concat(), vectors })
    }

    /// The condition number of the first value of `eigensystem`, which is this matrix's: `1 / |⟨left, right⟩|` for its
    /// two eigenvectors of norm 1.
    pub fn condition(&self, eigensystem: &Eigensystem) -> Result<f64> {
        let n = self.columns.len();
        let adjoint_column = |column| (0..n).map(|row| self.at(column, row).conj()).collect();
        let left = Self { columns: (0..n).map(adjoint_column).collect() }.eigensystem(Wanted::Dominant)?;
        let distance = |k: &usize| (left.values[*k].conj() - eigensystem.values[0]).norm();
        let same = (0..n).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or_default();
        let pairs = left.vectors.columns[same].iter().zip(&eigensystem.vectors.columns[0]);
        Ok(pairs.map(|(left, right)| left.conj() * right).sum::<c128>().norm().recip())
    }

    /// Orthonormal columns that span the first `count` eigenvectors. For a real matrix they are real, and so also span
    /// the conjugate vectors.
    pub fn span(&self, eigensystem: &Eigensystem, count: usize) -> Result<Self> {
        let values = &eigensystem.values[..count];
        let is_real = self.is_real();
        let mut columns = Vec::new();
        for (value, vector) in values.iter().zip(&eigensystem.vectors.columns) {
            let part = |part: fn(&c128) -> f64| vector.iter().map(|z| part(z).into()).collect();
            let is_conjugate =
                |other: &c128| other.im > 0.0 && (other.conj() - value).norm() <= 1e-8 * value.norm();
            if !is_real {
                columns.push(vector.clone());
            } else if value.im == 0.0 {
                columns.push(part(|z| z.re));
            } else if value.im > 0.0 || !values.iter().any(is_conjugate) {
                columns.extend([part(|z| z.re), part(|z| z.im)]);
            }
        }
        let rows = self.columns.len();
        let count = columns.len();
        Self { columns }.run(Routine::Qr, [rows, count], [[rows, count], [count, count]]).map(|[q, _]| q)
    }

    /// The most that the square part takes one of the orthonormal columns `span` out of their span.
    pub fn leak(&self, span: &Self) -> f64 {
        let rows = self.columns.len();
        let within = self.within(span);
        let leak = |(weights, projected): (&Vec<c128>, &Vec<c128>)| {
            let inside = span.apply(&projected[..span.columns.len()], rows);
            norm_of(&Vec::from_iter(self.apply(weights, rows).iter().zip(inside).map(|(a, b)| a - b)))
        };
        span.columns.iter().zip(&within.columns).map(leak).fold(0.0, f64::max)
    }

    /// In the basis `span` of an invariant subspace.
    pub fn within(&self, span: &Self) -> Self {
        let column = |weights: &Vec<c128>| {
            let image = self.apply(weights, self.columns.len() + 1);
            let overlap = |own: &Vec<c128>| own.iter().zip(&image).map(|(a, b)| a.conj() * b).sum();
            span.columns.iter().map(overlap).chain(image.last().copied()).collect()
        };
        Self { columns: span.columns.iter().map(column).collect() }
    }

    /// The exponential of `t` times this matrix, with `shift` taken off the diagonal of its square part. The matrix
    /// keeps its extra row and gets a column of zeros, so the last row of the result is the integral of the defect.
    pub fn exponential(&self, t: c128, shift: c128) -> Result<Self> {
        let Self { mut columns } = self.shifted(shift);
        columns.iter_mut().flatten().for_each(|entry| *entry *= t);
        let n = columns.len() + 1;
        Self { columns }.run(Routine::Exp, [n, n], [[n, n]]).map(|[result]| result)
    }

    /// A real matrix takes the real routine, so that what can stay real does.
    fn run<const N: usize>(
        &self,
        routine: Routine,
        [rows, columns]: [usize; 2],
        shapes: [[usize; 2]; N],
    ) -> Result<[Self; N]> {
        let dtype = if self.is_real() { DType::F64 } else { DType::C128 };
        let entries = (0..rows * columns).map(|i| self.at(i / columns, i % columns));
        let operand = Vec::from_iter(entries.flat_map(|z| [z.re, z.im].into_iter().take(dtype.parts())));
        let wide =
            if matches!(routine, Routine::Decompose { kind: Kind::Eig, .. }) { DType::C128 } else { dtype };
        let types = Vec::from_iter(
            [Type::new(dtype, &[rows, columns])]
                .into_iter()
                .chain(shapes.map(|shape| Type::new(wide, &shape))),
        );
        let mut results = shapes.map(|[rows, columns]| vec![0f64; rows * columns * wide.parts()]);
        let outputs = results.iter_mut().map(|own| bytemuck::cast_slice_mut(own));
        ir::run_routine((routine, None), &types, [bytemuck::cast_slice(&operand)], outputs)
            .map_err(Error::Execution)?;
        Ok(std::array::from_fn(|k| {
            let entries = Vec::from_iter(
                wide.numbers(bytemuck::cast_slice(&results[k])).map(|number| number.complex()),
            );
            Self {
                columns: (0..shapes[k][1])
                    .map(|j| entries[j..].iter().step_by(shapes[k][1]).copied().collect())
                    .collect(),
            }
        }))
    }
}
