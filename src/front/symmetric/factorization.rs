//! Factorizations of symmetric tensors: the argument becomes a block-diagonal matrix, and each result a tensor again.

use std::collections::BTreeSet;

use tensorhlo_grammar::{Diagnostic, Factorization, Method, Part, Target};

use super::{Arrangement, at, is_planar_for, not_planar};
use crate::front::factorization::of_diagonal;
use crate::front::factors::Sectors;
use crate::front::statement::{Result, Scope};
use crate::ir::{Matrix, Side};
use crate::role::Role;
use crate::sparse::{Linked, Manner, Stored};
use crate::symmetry::{Move, Sector, Space, Structure, Symmetry};
use crate::truncation::Outline;
use crate::types::{DType, Dims};

impl<'a> Scope<'a> {
    pub(in crate::front) fn symmetric_factorization(
        &mut self,
        symmetry: Symmetry,
        factorization: &'a Factorization,
        outline: &Outline,
    ) -> Result<()> {
        let Factorization { method, arguments, rows, span, .. } = factorization;
        let (mut targets, mut matrices) = (factorization.targets.clone(), Vec::new());
        for argument in arguments {
            let mut labels = Dims::from_iter(
                argument.indices.iter().flat_map(|indices| &indices.labels).map(|label| label.id),
            );
            for target in targets.iter_mut().filter(|_| !method.is_square()) {
                as_written(target, &mut labels, *rows);
            }
            let written = self.value_of(argument);
            let (value, structure) = self.lowering(argument, None)?.0.symmetric(
                symmetry,
                (written, false),
                &Arrangement { labels, split: *rows },
                None,
            )?;
            matrices.push(Stored::new(value, &structure));
        }
        let dtype = matrices.iter().map(|x| self.builder.ty(x.value).dtype).fold(DType::F32, DType::promote);
        let [own, other] = [0, matrices.len() - 1].map(|k| matrices[k].structure().clone());
        if own.is_diagonal() && matches!(method, Method::Inverse | Method::Expm | Method::Sqrtm) {
            let value = of_diagonal(&mut self.builder, *method, matrices[0].value);
            return self.define_arranged(factorization, &targets[0], Stored::new(value, &own));
        }
        let fused = |spaces: &[Space]| {
            spaces.iter().try_fold(Space::unit(symmetry), |all, space| all.fuse(space)).map_err(at(span))
        };
        let sides = [fused(own.codomain())?, fused(own.domain())?];
        check_spaces(factorization, [&own, &other], &sides)?;
        let sectors = Vec::from_iter(BTreeSet::<Sector>::from_iter(
            sides.iter().flat_map(Space::sectors).map(|(sector, _)| sector),
        ));
        let blocks = |stored: Stored| {
            let columns = fused(stored.structure().domain())?;
            let shapes = sectors.iter().map(|sector| {
                [&sides[0], &columns].into_iter().map(|side| side.degeneracy(*sector)).collect()
            });
            let value = stored.full(&mut self.builder, dtype).map_err(at(span))?.value;
            Ok(Matrix {
                value: self.builder.convert(value, dtype),
                shapes: shapes.collect(),
                is_ragged: true,
            })
        };
        let matrices = matrices.into_iter().map(blocks).collect::<Result<Vec<_>>>()?;
        let Some(parts) =
            self.parts(factorization, &matrices, &Sectors { symmetry, list: &sectors }, outline)?
        else {
            return Ok(());
        };
        for target in &targets {
            let matrix =
                &parts.iter().find(|(own, _)| *own == target.part).expect("the grammar knows the parts").1;
            let bond = |side: Side| Space::of(symmetry, sectors.iter().copied().zip(matrix.extents(side)));
            let structure = match target.part {
                Part::Error => {
                    self.define(
                        &factorization.targets[targets.len() - 1].name.text,
                        matrix.value,
                        Role::Dense,
                    );
                    continue;
                }
                Part::Values if target.places.len() == 1 => {
                    let help = "give it two labels, as in `S[k; l]`";
                    return Err(Diagnostic::new(
                        "the values of a symmetric tensor are a diagonal tensor, not a vector",
                    )
                    .at(&target.name.span)
                    .help(help));
                }
                Part::Left => Structure::new(own.codomain(), [&bond(Side::Columns)]),
                Part::Right => Structure::new([&bond(Side::Rows)], own.domain()),
                Part::Values if matrix.shapes.iter().all(|shape| shape.len() == 1) => {
                    Structure::diagonal(&bond(Side::Columns))
                }
                Part::Values => Structure::new([&bond(Side::Rows)], [&bond(Side::Columns)]),
                Part::Whole if *method == Method::Solve => Structure::new(own.domain(), other.domain()),
                Part::Whole => Structure::new(own.domain(), own.codomain()),
            };
            self.define_arranged(
                factorization,
                target,
                Stored::new(matrix.value, &structure.map_err(at(span))?),
            )?;
        }
        Ok(())
    }

    /// Without a `;`, a target has as many legs in its codomain as the factor has.
    fn define_arranged(
        &mut self,
        factorization: &'a Factorization,
        target: &Target,
        stored: Stored,
    ) -> Result<()> {
        let (structure, span) = (stored.structure().clone(), &target.name.span);
        let is_planar = is_planar_for(factorization.arguments[0].mode, structure.symmetry());
        let (labels, split) =
            (Dims::from_iter(0..structure.rank()), target.split.unwrap_or(structure.split()));
        let manner = if is_planar { Manner::Planar } else { Manner::Permuting };
        let arranged =
            Linked::new(stored, &target.places).arranged(&mut self.builder, &labels, split, manner);
        let arranged = arranged.map_err(at(span))?.ok_or_else(|| not_planar(span))?;
        let name =
            factorization.targets.iter().find(|own| own.part == target.part).expect("it is one of them");
        let value = arranged.flat(&mut self.builder);
        self.define(&name.name.text, value, Role::of(arranged.layout.structure));
        Ok(())
    }
}

/// Puts the rows or the columns among `labels` in the order in which they lie around `target`, so that its legs need
/// only bend.
fn as_written(target: &mut Target, labels: &mut [usize], rows: usize) {
    let (rank, is_left) = (target.places.len(), target.part == Part::Left);
    let (bond, places, labels) = match target.part {
        Part::Left => (target.places[rows], &mut target.places[..rows], &mut labels[..rows]),
        Part::Right => (target.places[0], &mut target.places[1..], &mut labels[rows..]),
        _ => return,
    };
    let row = Move::row_of(&Dims::from_iter(0..rank), target.split.unwrap_or(if is_left { rows } else { 1 }));
    let mut both = Vec::from_iter(places.iter().copied().zip(labels.iter().copied()));
    both.sort_by_key(|(place, _)| (row[*place] + rank - row[bond]) % rank);
    if !is_left {
        both.reverse();
    }
    both.into_iter().enumerate().for_each(|(i, own)| (places[i], labels[i]) = own);
}

/// `fused` are the sides of the first argument.
fn check_spaces(
    factorization: &Factorization,
    [own, other]: [&Structure; 2],
    fused: &[Space; 2],
) -> Result<()> {
    let what = match factorization.method {
        _ if own.codomain() != other.codomain() => {
            format!("the same codomain in both arguments, but they are {own} and {other}")
        }
        Method::Solve if fused[0] == fused[1] => return Ok(()),
        Method::Inverse if fused[0] == fused[1] && own.split() == own.domain().len() => return Ok(()),
        Method::Solve | Method::Inverse => {
            format!("a codomain and a domain that are alike, but is given {own}")
        }
        method if method.is_square() && own.codomain() != own.domain() => {
            format!("a codomain that is its domain, but is given {own}")
        }
        _ => return Ok(()),
    };
    Err(Diagnostic::new(format!("`{}` needs {what}", factorization.method.name()))
        .at(&factorization.arguments[0].value.span))
}
