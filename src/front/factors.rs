//! The factors of a matrix, dense or block-diagonal, from the few routines that there are.

use std::ops::Range;

use tensorhlo_grammar::{Diagnostic, Factorization, Method, Part, normalize};
use tensorhlo_linalg::{Kind as Family, Order, Routine, Setting};

use super::Options;
use super::statement::{Result, Scope};
use crate::ir::{Builder, Matrix, Piece, Side, Truncated, Value};
use crate::symmetry::{Sector, Symmetry};
use crate::truncation::Outline;
use crate::types::{Kind, Number, Type};

/// A result, before it has the labels of its target. `None` if the program must first run up to here.
type Parts = Option<Vec<(Part, Matrix)>>;

/// Those of the blocks. A dense matrix has the one trivial sector.
pub(super) struct Sectors<'a> {
    pub symmetry: Symmetry,
    pub list: &'a [Sector],
}

impl Scope<'_> {
    pub(super) fn parts(
        &mut self,
        factorization: &Factorization,
        matrices: &[Matrix],
        sectors: &Sectors,
        outline: &Outline,
    ) -> Result<Parts> {
        use Method::*;
        let (method, a, b) = (factorization.method, &matrices[0], &mut self.builder);
        let whole = |b: &mut Builder, routine, operands: &[&Matrix]| {
            Ok(Some(vec![(
                Part::Whole,
                Matrix::routine_to(b, routine, operands, operands[operands.len() - 1].shapes.clone()),
            )]))
        };
        let family = match method {
            Inverse | Solve => {
                let right = matrices.get(1).cloned().unwrap_or_else(|| a.identity(b));
                return whole(b, Routine::Solve { of_qr: false }, &[a, &right]);
            }
            Expm => return whole(b, Routine::Exp, &[a]),
            Sqrtm => return whole(b, Routine::Sqrt, &[a]),
            Qr | QrFull => {
                return Ok(Some(
                    [Part::Left, Part::Right].into_iter().zip(qr(b, a, method == QrFull)).collect(),
                ));
            }
            Lq | LqFull => {
                let adjoint = a.adjoint(b);
                let factors = qr(b, &adjoint, method == LqFull).map(|factor| factor.adjoint(b));
                return Ok(Some([Part::Right, Part::Left].into_iter().zip(factors).collect()));
            }
            LeftNull | RightNull => return self.null_space(factorization, a, sectors, outline),
            Eigh | EighVals => Family::Eigh,
            Eig | EigVals => Family::Eig,
            Svd | SvdFull | SvdVals | Polar | RightPolar => Family::Svd,
        };
        let Some(truncated) = self.decompose(factorization, family, a, sectors, outline)? else {
            return Ok(None);
        };
        let b = &mut self.builder;
        let [u, s, v] = [Piece::Left, Piece::Values, Piece::Right].map(|piece| truncated.piece(b, piece));
        let [left, values, right] = match method {
            SvdFull => {
                let (adjoint, dtype) = (v.adjoint(b), b.ty(s.value).dtype);
                let is_square = a.extents(Side::Rows) == a.extents(Side::Columns);
                let values = if is_square { s } else { s.operator(b, dtype).padded(b, &a.shapes) };
                [completed(b, &u), values, completed(b, &adjoint).adjoint(b)]
            }
            Polar => {
                let scaled = v.scale_rows(b, &s);
                [u.matmul(b, &v), s, v.adjoint(b).matmul(b, &scaled)]
            }
            RightPolar => {
                let scaled = u.adjoint(b).scale_rows(b, &s);
                [u.matmul(b, &scaled), s, u.matmul(b, &v)]
            }
            _ => [u, s, v],
        };
        let mut parts = vec![(Part::Left, left), (Part::Values, values), (Part::Right, right)];
        if factorization.targets.iter().any(|target| target.part == Part::Error) {
            parts.push((Part::Error, truncated.piece(b, Piece::Error)));
        }
        Ok(Some(parts))
    }

    /// The complement of the range, which a QR gives unless there is a tolerance.
    fn null_space(
        &mut self,
        factorization: &Factorization,
        a: &Matrix,
        sectors: &Sectors,
        outline: &Outline,
    ) -> Result<Parts> {
        let is_left = factorization.method == Method::LeftNull;
        let a = if is_left { a.clone() } else { a.adjoint(&mut self.builder) };
        let range = if outline.is_fixed(a.is_ragged) {
            let [q, _] = qr(&mut self.builder, &a, false);
            q
        } else {
            let Some(truncated) = self.decompose(factorization, Family::Svd, &a, sectors, outline)? else {
                return Ok(None);
            };
            truncated.piece(&mut self.builder, Piece::Left)
        };
        let null = complement(&mut self.builder, &range);
        Ok(Some(vec![if is_left {
            (Part::Left, null)
        } else {
            (Part::Right, null.adjoint(&mut self.builder))
        }]))
    }

    fn takes_hermitian_part(&self, matrix: Value) -> bool {
        let Options { hermitian_part, hermitian_part_from: names, .. } = self.options;
        if *hermitian_part || names.is_empty() {
            return *hermitian_part;
        }
        let sources = self.builder.ancestors([matrix], |_| false);
        names
            .iter()
            .filter_map(|name| self.builder.input_named(&normalize(name)))
            .any(|input| sources.contains(&input))
    }

    fn decompose(
        &mut self,
        factorization: &Factorization,
        kind: Family,
        a: &Matrix,
        sectors: &Sectors,
        outline: &Outline,
    ) -> Result<Option<Truncated>> {
        if let Some(other) = outline.symmetry.filter(|own| *own != sectors.symmetry) {
            let message = format!(
                "the truncation has a space with the symmetry {other}, but the tensor has {}",
                sectors.symmetry
            );
            return Err(Diagnostic::new(message).at(&factorization.span));
        }
        let checks = !self.takes_hermitian_part(a.value);
        let (b, is_eig, sizes) = (&mut self.builder, kind == Family::Eig, a.shaped(|_, [m, n]| [m.min(n)]));
        let dtype = b.ty(a.value).dtype.raise(if is_eig { Kind::Complex } else { Kind::Real });
        let order =
            outline.order.unwrap_or(if kind == Family::Eigh { Order::Lowest } else { Order::Largest });
        let routine = Routine::Decompose { kind, order, lifts: false, checks };
        let mut results = vec![
            (if is_eig { dtype } else { dtype.real() }, sizes.clone()),
            (dtype, a.shaped(|k, [m, _]| [m, sizes[k][0]])),
        ];
        results.extend((kind == Family::Svd).then(|| (dtype, a.shaped(|k, [_, n]| [sizes[k][0], n]))));
        let (mut whole, matrix) =
            (Matrix::routine(b, routine, &[a], results), a.with(b.convert(a.value, dtype)));
        let most =
            |(sector, size): (&Sector, &crate::types::Dims)| outline.most(*sector, a.is_ragged).min(size[0]);
        let (mut kept, sides) = (
            Vec::from_iter(sectors.list.iter().zip(&sizes).map(most)),
            [Side::Columns, Side::Columns, Side::Rows],
        );
        let weights = Vec::from_iter(sectors.list.iter().map(|sector| sectors.symmetry.dim(*sector)));
        if !outline.is_fixed(a.is_ragged) {
            // Without a derivative, the vectors that cannot be kept are never computed.
            if !self.stages.are_differentiable() && kind == Family::Svd && !a.is_ragged {
                let count = if factorization.method == Method::SvdVals { 0 } else { kept[0] };
                (1..3).for_each(|k| whole[k] = whole[k].first(b, sides[k], &[count]));
            }
            let has_matrix = self.stages.are_differentiable() || is_eig;
            let needed =
                Vec::from_iter(whole[1..].iter().chain(has_matrix.then_some(&matrix)).map(|own| own.value));
            let blocks = (0..sizes.len()).map(|k| (sectors.list[k], weights[k], sizes[k][0])).collect();
            let Some(mut flags) = self.cut(factorization, (whole[0].value, blocks), &needed)? else {
                return Ok(None);
            };
            let flags = Vec::from_iter(sizes.iter().filter_map(|size| flags.split_off(..size[0])));
            let runs = Vec::from_iter(flags.iter().map(|own| runs(own)));
            kept = flags.iter().map(|own| own.iter().filter(|flag| **flag).count()).collect();
            whole.iter_mut().zip(sides).for_each(|(factor, side)| {
                *factor = reordered(&mut self.builder, factor, side, &runs, &kept)
            });
        }
        let (b, s, u) = (&mut self.builder, whole[0].clone(), whole[1].clone());
        let v = match kind {
            Family::Svd => whole.remove(2),
            Family::Eigh => u.adjoint(b),
            Family::Eig => matrix.duals(b, &u, &s, &kept),
        };
        let by_magnitude = outline.order == Some(Order::Largest);
        let setting = Setting { kind, broadening: outline.broadening.to_bits(), by_magnitude };
        Ok(Some(Truncated { matrix, whole: [u, s, v], kept, weights, setting }))
    }
}

fn qr(b: &mut Builder, a: &Matrix, is_full: bool) -> [Matrix; 2] {
    let dtype = b.ty(a.value).dtype;
    let results =
        vec![(dtype, a.shaped(|_, [m, n]| [m, m.min(n)])), (dtype, a.shaped(|_, [m, n]| [m.min(n), n]))];
    let Ok([q, r]) = <[_; 2]>::try_from(Matrix::routine(b, Routine::Qr, &[a], results)) else {
        unreachable!("there are two")
    };
    if is_full { [completed(b, &q), r.padded(b, &a.shapes)] } else { [q, r] }
}

fn complement(b: &mut Builder, columns: &Matrix) -> Matrix {
    Matrix::routine_to(b, Routine::Complement, &[columns], columns.shaped(|_, [m, n]| [m, m - n]))
}

fn completed(b: &mut Builder, columns: &Matrix) -> Matrix {
    let rest = complement(b, columns);
    columns.beside(b, &rest)
}

/// The ranges that are kept, and then those that are not.
fn runs(kept: &[bool]) -> Vec<Range<usize>> {
    let mut order = Vec::from_iter(0..kept.len());
    order.sort_by_key(|i| !kept[*i]);
    order.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len()).collect()
}

/// The `runs` of `factor`, as far as it has them. A dense one that has no vectors is not used, and gets zeros.
fn reordered(
    b: &mut Builder,
    factor: &Matrix,
    side: Side,
    runs: &[Vec<Range<usize>>],
    kept: &[usize],
) -> Matrix {
    let extents = factor.extents(side);
    if !factor.is_ragged && extents[0] < kept[0] {
        let mut shape = factor.shapes[0].clone();
        shape[2 - side as usize] = kept[0];
        let zeros = b.constant(Number::ZERO, Type::new(b.ty(factor.value).dtype, &shape));
        return Matrix::dense(b, zeros);
    }
    let clipped = |(runs, extent): (&Vec<Range<usize>>, usize)| {
        runs.iter().map(|run| run.start.min(extent)..run.end.min(extent)).collect()
    };
    factor.select(b, side, &Vec::from_iter(runs.iter().zip(extents).map(clipped)))
}
