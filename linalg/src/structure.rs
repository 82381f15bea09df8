//! What the zeros and the sizes of its entries reveal of a matrix: independent blocks, a block triangular form, grading.

use std::ops::Range;

use faer::prelude::*;

use crate::field::Field;
use crate::matrix::{permute_rows, zeros};
use crate::scaling::larger_part;

/// A matrix is graded if it has a part that is this much smaller than the whole.
pub(crate) const GRADED_BELOW: f64 = 1e-5;

/// Rows and columns that share no nonzero entry with the others. Both lists ascend.
#[derive(Default)]
pub(crate) struct Component {
    pub rows: Vec<usize>,
    pub columns: Vec<usize>,
}

/// How rows and columns may be permuted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Permuted {
    /// Both alike, which keeps the eigenvalues.
    Together,
    /// Each in its own way, which keeps the singular values.
    Separately,
}

/// An order of rows and columns in which a square matrix is block upper triangular, with the smallest blocks.
pub(crate) struct BlockTriangular {
    /// The index in the matrix of each place in the form.
    pub order: Vec<usize>,
    /// The places of each diagonal block.
    pub blocks: Vec<Range<usize>>,
}

impl Component {
    pub fn of<T: Field>(&self, a: MatRef<T>) -> Mat<T> {
        let mut block = zeros(self.rows.len(), self.columns.len());
        for (j, column) in self.columns.iter().enumerate() {
            let from = a.col(*column);
            block.col_as_slice_mut(j).iter_mut().zip(&self.rows).for_each(|(to, row)| *to = from[*row]);
        }
        block
    }
}

/// The connected components of the nonzero entries of `a`, which is not empty, if there are several.
pub(crate) fn components<T: Field>(a: MatRef<T>, permuted: Permuted) -> Option<Vec<Component>> {
    if has_full_border(a) {
        return None;
    }
    // The nodes are the rows, and then the columns.
    let (rows, columns) = a.shape();
    let mut sets = DisjointSets::new(rows + columns);
    if permuted == Permuted::Together {
        (0..rows).for_each(|i| sets.unite(i, rows + i));
    }
    for (i, row) in a.row_iter().enumerate() {
        for (j, _) in row.iter().enumerate().filter(|(_, x)| **x != T::of(0.0)) {
            sets.unite(i, rows + j);
        }
        if sets.count == 1 {
            return None;
        }
    }
    let mut by_root = Vec::from_iter((0..rows + columns).map(|_| Component::default()));
    (0..rows).for_each(|i| by_root[sets.root(i)].rows.push(i));
    (0..columns).for_each(|j| by_root[sets.root(rows + j)].columns.push(j));
    by_root.retain(|component| !component.rows.is_empty() && !component.columns.is_empty());
    Some(by_root)
}

/// True if the first row and the first column have no zero. They then connect all others, as in any dense matrix.
fn has_full_border<T: Field>(a: MatRef<T>) -> bool {
    a.row(0).iter().chain(a.col(0).iter()).all(|x| *x != T::of(0.0))
}

/// The square matrix `a`, with its rows and its columns in this `order`.
pub(crate) fn reordered<T: Field>(a: MatRef<T>, order: &[usize]) -> Mat<T> {
    Component { rows: order.into(), columns: order.into() }.of(a)
}

/// The place of each index in `order`, which is the inverse permutation.
pub(crate) fn places(order: &[usize]) -> Vec<usize> {
    let mut places = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, index)| places[*index] = place);
    places
}

pub(crate) fn is_graded(sizes: impl Iterator<Item = f64> + Clone) -> bool {
    let bound = GRADED_BELOW * sizes.clone().fold(0.0, f64::max);
    sizes.into_iter().any(|size| size < bound)
}

/// True if `a` is zero below its first subdiagonal.
pub(crate) fn is_hessenberg<T: Field>(a: MatRef<T>) -> bool {
    is_zero_below(1, a)
}

pub(crate) fn is_upper_triangular<T: Field>(a: MatRef<T>) -> bool {
    is_zero_below(0, a)
}

fn is_zero_below<T: Field>(subdiagonals: usize, a: MatRef<T>) -> bool {
    a.col_iter()
        .enumerate()
        .all(|(j, column)| column.iter().skip(j + 1 + subdiagonals).all(|x| *x == T::of(0.0)))
}

/// Where the nonzero entries of a matrix lie, or those of its transpose.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pattern {
    /// Also bidiagonal.
    Tridiagonal,
    /// Also triangular.
    Hessenberg,
    Dense,
}

impl Pattern {
    pub fn of<T: Field>(a: MatRef<T>) -> Self {
        match (is_hessenberg(a), is_hessenberg(a.transpose())) {
            (true, true) => Self::Tridiagonal,
            (false, false) => Self::Dense,
            _ => Self::Hessenberg,
        }
    }
}

/// An order of the rows and columns of a graded matrix, in which its diagonal falls in magnitude.
///
/// A reduction by reflections keeps the small entries only if it meets the large ones first.
pub(crate) struct LargeFirst(Vec<usize>);

impl LargeFirst {
    /// Sorts the square matrix `a`, unless it is not graded or needs no reduction.
    pub fn sort<T: Field>(a: &mut Mat<T>) -> Option<Self> {
        let size = |i: usize| larger_part(a[(i, i)]);
        if !is_graded((0..a.nrows()).map(size)) || is_hessenberg(a.as_ref()) {
            return None;
        }
        let mut order = Vec::from_iter(0..a.nrows());
        order.sort_by(|i, j| size(*j).total_cmp(&size(*i)));
        *a = reordered(a.as_ref(), &order);
        Some(Self(order))
    }

    /// Puts the rows of `vectors` back in the order of the matrix.
    pub fn undo<T: Field>(&self, vectors: MatMut<T>) {
        permute_rows(vectors, &places(&self.0));
    }
}

/// Union-find. The root of a set is its least node.
struct DisjointSets {
    parents: Vec<usize>,
    count: usize,
}

impl DisjointSets {
    fn new(count: usize) -> Self {
        Self { parents: (0..count).collect(), count }
    }

    fn root(&mut self, mut node: usize) -> usize {
        while self.parents[node] != node {
            self.parents[node] = self.parents[self.parents[node]];
            node = self.parents[node];
        }
        node
    }

    fn unite(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        if a != b {
            self.parents[a.max(b)] = a.min(b);
            self.count -= 1;
        }
    }
}

impl BlockTriangular {
    /// The blocks are the strongly connected components of the graph that has an edge from `j` to `i` for each
    /// nonzero `a[i,j]`. Tarjan's search finishes a component after all that it can reach, which is the order wanted.
    pub fn of<T: Field>(a: MatRef<T>) -> Self {
        /// A node on the search's path.
        struct Visit {
            node: usize,
            /// The first row that has not been looked at.
            next_row: usize,
            /// The lowest place on the stack that the node is known to reach.
            lowest: usize,
        }
        const FINISHED: usize = usize::MAX;

        let n = a.nrows();
        if n > 0 && has_full_border(a) {
            return Self { order: (0..n).collect(), blocks: std::iter::once(0..n).collect() };
        }
        let mut form = Self { order: Vec::with_capacity(n), blocks: Vec::new() };
        let mut stack = Vec::new();
        let mut places_on_stack: Vec<Option<usize>> = vec![None; n];
        let mut path = Vec::new();
        for start in 0..n {
            if places_on_stack[start].is_none() {
                path.push(Visit { node: start, next_row: 0, lowest: FINISHED });
            }
            while let Some(mut visit) = path.pop() {
                let place = *places_on_stack[visit.node].get_or_insert_with(|| {
                    stack.push(visit.node);
                    stack.len() - 1
                });
                let mut unseen = None;
                for row in (visit.next_row..n).filter(|row| a[(*row, visit.node)] != T::of(0.0)) {
                    let Some(reached) = places_on_stack[row] else {
                        unseen = Some(row);
                        break;
                    };
                    visit.lowest = visit.lowest.min(reached);
                }
                if let Some(row) = unseen {
                    path.push(Visit { next_row: row + 1, ..visit });
                    path.push(Visit { node: row, next_row: 0, lowest: FINISHED });
                } else if visit.lowest >= place {
                    stack[place..].sort_unstable();
                    stack[place..].iter().for_each(|node| places_on_stack[*node] = Some(FINISHED));
                    let first = form.order.len();
                    form.order.extend(stack.drain(place..));
                    form.blocks.push(first..form.order.len());
                } else if let Some(parent) = path.last_mut() {
                    parent.lowest = parent.lowest.min(visit.lowest);
                }
            }
        }
        form
    }
}
