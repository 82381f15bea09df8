//! The small matrices of a Krylov solver. Their sizes change at every step, so they go straight to the routines.

use tensorhlo_linalg::{Kind, Order, Routine};

use super::arnoldi::{Operator, inner};
use crate::types::{DType, Type, c128};
use crate::{Error, Result, Tensor, ir};

/// What a column lacks is 0. A row below the square says what the space leaves out.
#[derive(Default)]
pub(super) struct Small {
    pub columns: Vec<Vec<c128>>,
}

impl Small {
    /// Of `operator`, on orthonormal `vectors`.
    pub fn projection(operator: &mut Operator, vectors: &[Tensor]) -> Result<Self> {
        let column = |vector: &Tensor| {
            operator.apply(vector).and_then(|image| vectors.iter().map(|own| inner(own, &image)).collect())
        };
        Ok(Self { columns: vectors.iter().map(column).collect::<Result<_>>()? })
    }

    pub fn column(&self, number: usize) -> Vec<c128> {
        self.columns[number].clone()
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

    /// The norm of what the space leaves out of the image of this combination.
    pub fn left_over(&self, weights: &[c128]) -> f64 {
        self.times(weights, self.columns.len()).norm()
    }

    /// The lowest first, or else the largest in magnitude.
    pub fn eigenpairs(&self, is_hermitian: bool) -> Result<(Vec<c128>, Self)> {
        let (n, (kind, order)) = (
            self.columns.len(),
            if is_hermitian { (Kind::Eigh, Order::Lowest) } else { (Kind::Eig, Order::Largest) },
        );
        let found = self.run(
            Routine::Decompose { kind, order, lifts: false, checks: true },
            [n, n],
            [[1, n], [n, n]],
        );
        let [values, vectors] = found.map_err(|fault| match fault.to_string().contains("Hermitian") {
            true => {
                Error::Argument("`lowest` was given a map that is not Hermitian; `dominant` takes any".into())
            }
            false => fault,
        })?;
        Ok((values.columns.concat(), vectors))
    }

    /// Orthonormal columns that span about the first `count` eigenvectors. For a real matrix they are real.
    pub fn span(&self, values: &[c128], vectors: &Self, count: usize) -> Result<Self> {
        let (mut columns, is_real) = (Vec::new(), self.is_real());
        for (value, vector) in values.iter().zip(&vectors.columns).take(count) {
            let part = |part: fn(&c128) -> f64| vector.iter().map(|z| part(z).into()).collect();
            if !is_real {
                columns.push(vector.clone());
            } else if value.im >= 0.0 {
                // The two parts also span the vector of the conjugate value.
                columns.push(part(|z| z.re));
                columns.extend((value.im > 0.0).then(|| part(|z| z.im)));
            }
        }
        let (rows, count) = (values.len(), columns.len());
        Self { columns }.run(Routine::Qr, [rows, count], [[rows, count], [count, count]]).map(|[q, _]| q)
    }

    /// In the basis `span` of an invariant subspace.
    pub fn within(&self, span: &Self) -> Self {
        let column = |weights: &Vec<c128>| {
            let image = Vec::from_iter((0..=self.columns.len()).map(|row| self.times(weights, row)));
            let overlap = |own: &Vec<c128>| own.iter().zip(&image).map(|(a, b)| a.conj() * b).sum();
            span.columns.iter().map(overlap).chain(image.last().copied()).collect()
        };
        Self { columns: span.columns.iter().map(column).collect() }
    }

    /// That of `t` times this matrix with its extra row, and a column of zeros.
    pub fn exponential(&self, t: c128) -> Result<Self> {
        let (n, columns) = (
            self.columns.len() + 1,
            self.columns.iter().map(|own| own.iter().map(|entry| entry * t).collect()),
        );
        Self { columns: columns.collect() }.run(Routine::Exp, [n, n], [[n, n]]).map(|[result]| result)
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
