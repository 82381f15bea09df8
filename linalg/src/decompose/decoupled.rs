//! A matrix that falls apart into independent blocks. Each is decomposed at its own scale, so that a large one does not
//! round away the values of a small one.

use faer::prelude::*;

use super::{Found, Wanted};
use crate::field::Field;
use crate::householder::complement;
use crate::matrix::zeros;
use crate::structure::Component;
use crate::{Kind, Order, Result};

/// Where a value of the whole comes from.
struct Origin {
    block: usize,
    /// Its place among the values of that block.
    place: usize,
}

/// The decomposition of `a`, from what `of_block` makes of each of its `components`.
pub(super) fn decompose<T: Field, U: Field>(
    kind: Kind,
    a: MatRef<T>,
    components: &[Component],
    wanted: Wanted,
    of_block: impl Fn(Mat<T>, Wanted) -> Result<Found<U>>,
) -> Result<Found<U>> {
    let rank = |component: &Component| component.rows.len().min(component.columns.len());
    let count = a.nrows().min(a.ncols());
    // Blocks that are not square have fewer singular values than the whole. The others are 0, and their vectors
    // are orthogonal to those of all blocks.
    let in_blocks: usize = components.iter().map(rank).sum();
    let needs_null_vectors =
        in_blocks < count && wanted.vectors > if wanted.order == Order::Lowest { 0 } else { in_blocks };
    let vectors = if needs_null_vectors { count } else { wanted.vectors };

    let mut blocks = Vec::new();
    let mut values = Vec::new();
    let mut origins = Vec::new();
    for (block, component) in components.iter().enumerate() {
        let found = of_block(component.of(a), Wanted { vectors: vectors.min(rank(component)), ..wanted })?;
        values.extend(&found.values);
        origins.extend((0..found.values.len()).map(|place| Origin { block, place }));
        blocks.push(found);
    }
    let ranking = wanted.ranking(&values);
    let mut u = zeros(a.nrows(), vectors);
    let mut v = (kind == Kind::Svd).then(|| zeros(a.ncols(), vectors));
    for (k, index) in ranking.iter().take(vectors).enumerate() {
        let Origin { block, place } = origins[*index];
        scatter(blocks[block].u.col(place), &components[block].rows, u.col_mut(k));
        if let (Some(v), Some(own)) = (&mut v, &blocks[block].v) {
            scatter(own.col(place), &components[block].columns, v.col_mut(k));
        }
    }
    if needs_null_vectors {
        for side in [&mut u].into_iter().chain(&mut v) {
            let (known, mut rest) = side.split_at_col_mut(in_blocks);
            rest.copy_from(complement(known.to_owned(), count - in_blocks));
        }
    }
    let mut values = Vec::from_iter(ranking.iter().map(|index| values[*index]));
    values.resize(count, c64::ZERO);
    Ok(wanted.of(Found { values, u, v }))
}

fn scatter<T: Field>(from: ColRef<T>, places: &[usize], mut to: ColMut<T>) {
    from.iter().zip(places).for_each(|(x, place)| to[*place] = *x);
}
