//! Values with a label on each axis, and the StableHLO for permuting, contracting and tracing them.
//!
//! Above a certain rank, neighbouring axes that an operation treats alike are merged first, and stay merged
//! until something needs them apart. XLA's GPU compiler can take many minutes over one transpose of high rank.

use super::module::{Block, Ssa};
use super::ops::Paired;
use crate::types::{DType, Dims, Type, join};

/// Operations of at most this rank are written as they are, which reads better.
const PLAIN_RANK: usize = 8;
/// Traces whose index table has at most this many entries embed it; that is one operation instead of several.
const TABLE_LIMIT: usize = 32;

#[derive(Clone)]
pub(super) struct Labelled {
    /// Has the elements of `shape`, in row-major order.
    pub ssa: Ssa,
    pub labels: Dims,
    pub shape: Dims,
}

impl Labelled {
    pub fn new(ssa: Ssa, labels: Dims) -> Self {
        Self { shape: ssa.ty.shape.clone(), ssa, labels }
    }

    pub fn plain(ssa: Ssa) -> Self {
        let labels = (0..ssa.ty.rank()).collect();
        Self::new(ssa, labels)
    }

    fn axis(&self, label: usize) -> Option<usize> {
        self.labels.iter().position(|other| *other == label)
    }

    fn axes(&self, labels: &[usize]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.axis(*label)).collect()
    }
}

/// Runs of labels that always stand side by side. The first of each run stands for all of it.
struct Runs(Vec<Dims>);

impl Runs {
    /// A run never holds both a label below `rank` and one that is not.
    fn new(lists: &[&[usize]], rank: usize) -> Self {
        let follows = |a: usize, b: usize| {
            let together = |list: &&[usize]| {
                (0..=list.len()).all(|i| (i > 0 && list[i - 1] == a) == (list.get(i) == Some(&b)))
            };
            (a < rank) == (b < rank) && lists.iter().all(together)
        };
        let is_high = lists.iter().any(|list| list.len() > PLAIN_RANK);
        Self(
            lists
                .iter()
                .flat_map(|list| list.chunk_by(|a, b| is_high && follows(*a, *b)))
                .map(Dims::from_slice)
                .collect(),
        )
    }

    fn of(&self, first: usize) -> Option<&Dims> {
        self.0.iter().find(|run| run[0] == first)
    }

    fn firsts(&self, labels: &[usize]) -> Dims {
        labels.iter().copied().filter(|label| self.of(*label).is_some()).collect()
    }

    fn merge(&self, block: &mut Block, x: &Labelled) -> Labelled {
        let labels = self.firsts(&x.labels);
        let extent = |first: &usize| {
            x.axes(self.of(*first).expect("a first")).iter().map(|axis| x.shape[*axis]).product()
        };
        Labelled::new(block.reshape(&x.ssa, &Dims::from_iter(labels.iter().map(extent))), labels)
    }

    /// `merged` with the labels and extents that it has in `sources`.
    fn split(&self, merged: Labelled, sources: &[&Labelled]) -> Labelled {
        let labels: Dims =
            merged.labels.iter().filter_map(|first| self.of(*first)).flatten().copied().collect();
        let shape = labels
            .iter()
            .filter_map(|label| sources.iter().find_map(|x| Some(x.shape[x.axis(*label)?])))
            .collect();
        Labelled { ssa: merged.ssa, labels, shape }
    }
}

impl Block {
    /// `x` with one axis for each label.
    pub(super) fn unmerged(&mut self, x: &Labelled) -> Ssa {
        self.reshape(&x.ssa, &x.shape)
    }

    /// `x` in a shape that depends on `x.shape` alone, for work element by element.
    pub(super) fn elements(&mut self, x: &Labelled) -> Ssa {
        if x.shape.len() > PLAIN_RANK { self.reshape(&x.ssa, &[x.ssa.ty.len()]) } else { self.unmerged(x) }
    }

    pub(super) fn arrange(&mut self, x: &Labelled, labels: &[usize]) -> Labelled {
        if x.labels[..] == *labels {
            return x.clone();
        }
        let runs = Runs::new(&[&x.labels, labels], 0);
        let (merged, firsts) = (runs.merge(self, x), runs.firsts(labels));
        runs.split(Labelled::new(self.transpose(&merged.ssa, &merged.axes(&firsts)), firsts), &[x])
    }

    /// The product of `a` and `b`, summed over the labels from `rank` on. Its `dtype` may be wider than theirs.
    pub(super) fn contract(&mut self, a: &Labelled, b: &Labelled, rank: usize, dtype: DType) -> Labelled {
        let runs = Runs::new(&[&a.labels, &b.labels], rank);
        let [x, y] = [a, b].map(|operand| runs.merge(self, operand));
        let has_all = |x: &Labelled| x.labels.iter().all(|label| *label < rank);
        let full_first = [(&x, &y), (&y, &x)]
            .into_iter()
            .filter(|(x, y)| has_all(x) && x.axes(&y.labels).len() == y.labels.len());
        let product = match full_first.min_by_key(|(x, _)| !x.labels.is_sorted()) {
            Some((full, part)) => {
                let [full, part] =
                    [full, part].map(|x| Labelled { ssa: self.cast(&x.ssa, dtype), ..x.clone() });
                self.multiply(&full, &part)
            }
            None => self.dot(x, y, rank, dtype),
        };
        runs.split(product, &[a, b])
    }

    /// The elementwise product, where `full` has every label of `part`.
    fn multiply(&mut self, full: &Labelled, part: &Labelled) -> Labelled {
        let other = match part.labels.len() == full.labels.len() {
            true if part.labels == full.labels => part.ssa.clone(),
            true => self.transpose(&part.ssa, &part.axes(&full.labels)),
            false => self.broadcast(&part.ssa, &full.axes(&part.labels), &full.shape),
        };
        Labelled::new(self.elementwise("multiply", &[&full.ssa, &other]), full.labels.clone())
    }

    /// `dot_general` puts the batch axes first, then the left operand's, then the right operand's.
    fn dot(&mut self, mut a: Labelled, mut b: Labelled, rank: usize, dtype: DType) -> Labelled {
        let own = |x: &Labelled, other: &Labelled| -> Dims {
            x.labels.iter().copied().filter(|l| other.axis(*l).is_none()).collect()
        };
        if own(&b, &a).first() < own(&a, &b).first() && !own(&b, &a).is_empty() {
            std::mem::swap(&mut a, &mut b);
        }
        let (mut batch, summed): (Dims, Dims) =
            a.labels.iter().copied().filter(|l| b.axis(*l).is_some()).partition(|l| *l < rank);
        batch.sort_unstable();
        let paired = |labels: &Dims| -> Paired { [a.axes(labels), b.axes(labels)] };
        let labels: Dims = batch.iter().copied().chain(own(&a, &b)).chain(own(&b, &a)).collect();
        let shape = labels
            .iter()
            .filter_map(|label| [&a, &b].iter().find_map(|x| Some(x.shape[x.axis(*label)?])))
            .collect();
        let ty = Type { dtype, shape };
        Labelled::new(self.dot_general([&a.ssa, &b.ssa], &paired(&batch), &paired(&summed), ty), labels)
    }

    /// The diagonals of `x`, summed in `dtype` over the labels from `rank` on.
    pub(super) fn trace(&mut self, x: &Labelled, rank: usize, dtype: DType) -> Labelled {
        let runs = Runs::new(&[&x.labels], rank);
        let merged = runs.merge(self, x);
        let Labelled { mut ssa, mut labels, .. } = self.diagonals(merged);
        ssa = self.cast(&ssa, dtype);
        let summed = Dims::from_iter((0..labels.len()).filter(|axis| labels[*axis] >= rank));
        if !summed.is_empty() {
            ssa = self.reduce("add", &ssa, &summed);
        }
        labels.retain(|label| *label < rank);
        runs.split(Labelled::new(ssa, labels), &[x])
    }

    /// `x` with no label repeated.
    fn diagonals(&mut self, x: Labelled) -> Labelled {
        let axes_of =
            |label: usize| Dims::from_iter((0..x.labels.len()).filter(|axis| x.labels[*axis] == label));
        let extent = |label: usize| x.ssa.ty.shape[axes_of(label)[0]];
        let (mut labels, mut repeated): (Dims, Dims) =
            x.labels.iter().copied().partition(|label| axes_of(*label).len() == 1);
        if repeated.is_empty() {
            return x;
        }
        repeated.sort_unstable();
        repeated.dedup();
        // `gather` can put the diagonals anywhere among the other axes, so it puts them where they belong.
        let mut after = 0;
        for &label in &repeated {
            let smaller = labels.iter().rposition(|other| *other < label).map_or(0, |at| at + 1);
            after = after.max(smaller);
            labels.insert(after, label);
        }
        let groups: Vec<Dims> = repeated.iter().map(|label| axes_of(*label)).collect();
        let indices =
            self.diagonal_indices(&Dims::from_iter(repeated.iter().map(|label| extent(*label))), &groups);
        let whole = Dims::from_iter((0..labels.len()).filter(|axis| !repeated.contains(&labels[*axis])));
        let ty = Type { dtype: x.ssa.ty.dtype, shape: labels.iter().map(|label| extent(*label)).collect() };
        Labelled::new(self.gather(&x.ssa, &indices, &groups.concat(), &whole, ty), labels)
    }

    /// At `[i, j, …]`: `i` once for each axis of the first group, `j` for each of the second, and so on.
    fn diagonal_indices(&mut self, extents: &[usize], groups: &[Dims]) -> Ssa {
        let shape = |columns: usize| Dims::from_iter(extents.iter().copied().chain([columns]));
        let ty = Type::new(DType::I64, &shape(groups.iter().map(Dims::len).sum()));
        if groups.len() > 1 && ty.len() <= TABLE_LIMIT {
            return self.constant(&table(extents, groups, &[]), ty);
        }
        let parts: Vec<Ssa> =
            groups.iter().enumerate().map(|(axis, g)| self.iota(&shape(g.len()), axis)).collect();
        match &parts[..] {
            [only] => only.clone(),
            _ => self.concatenate(&Vec::from_iter(&parts), groups.len()),
        }
    }
}

/// The part of the index table whose last axis starts with `row`.
fn table(extents: &[usize], groups: &[Dims], row: &[usize]) -> String {
    let Some((extent, rest)) = extents.split_first() else { return format!("{row:?}") };
    let part = |i| table(rest, &groups[1..], &[row, &vec![i; groups[0].len()]].concat());
    format!("[{}]", join((0..*extent).map(part), ", "))
}
