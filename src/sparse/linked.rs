//! Tensors with labels on their legs: which moves their contractions and traces take.

use super::{Sparse, Stored, trace_of_product};
use crate::Result;
use crate::ir::Builder;
use crate::symmetry::{Braiding, Move, Space};
use crate::types::{DType, Dims};

/// How legs get to where they are needed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Manner {
    /// They may cross. Fermions get the twists that make the order of contraction immaterial.
    Permuting,
    /// They only go around.
    Planar,
}

/// One end of the line `label`. The other end has the dual space, and differs in the last bit.
fn end(label: usize, space: &Space) -> usize {
    2 * label + usize::from(space.is_dual())
}

pub(crate) struct Linked {
    pub tensor: Sparse,
    /// By axis.
    pub ends: Dims,
    /// For a crossing, the ends of the line that lies on top.
    pub over: Option<[usize; 2]>,
}

impl Linked {
    pub fn new(stored: Stored, labels: &[usize]) -> Self {
        let ends = stored.structure().legs().zip(labels).map(|(space, label)| end(*label, &space)).collect();
        Self { tensor: Sparse::Stored(stored), ends, over: None }
    }

    /// `τ[a b; c d]`, where `c` and `d` take the two `spaces`.
    pub fn crossing(
        builder: &mut Builder,
        dtype: DType,
        spaces: &[Space; 2],
        labels: &[usize],
    ) -> Result<Self> {
        let identity = Stored::identity(builder, dtype, spaces)?;
        let mut way = Move::new(identity.structure());
        way.swap(0, false);
        let crossing = Self::new(Sparse::Stored(identity).moved(builder, &way)?, labels);
        Ok(Self { over: Some([crossing.ends[1], crossing.ends[2]]), ..crossing })
    }

    pub fn adjoint(self, builder: &mut Builder) -> Result<Self> {
        let mut ends = Dims::from_iter(self.ends.iter().map(|end| end ^ 1));
        ends.rotate_left(self.tensor.structure().split());
        let tensor = Sparse::Stored(self.tensor.stored(builder)?.adjoint()?);
        Ok(Self { tensor, ends, over: self.over.map(|ends| ends.map(|end| end ^ 1)) })
    }

    /// The ends, in the order in which they lie around the tensor.
    pub fn row(&self) -> Dims {
        Move::row_of(&self.ends, self.tensor.structure().split())
    }

    fn axis(&self, end: usize) -> Option<usize> {
        self.ends.iter().position(|own| *own == end)
    }

    /// The move to these `ends`, of which the first `split` are the codomain; `None` if that is not in this manner.
    fn way(&self, ends: &[usize], split: usize, manner: Manner) -> Option<Move> {
        let axes = ends
            .iter()
            .map(|end| self.axis(*end))
            .collect::<Option<Dims>>()
            .filter(|axes| axes.len() == self.ends.len())?;
        let mut way = Move::new(self.tensor.structure());
        match manner {
            Manner::Permuting => way.braid(&axes, split, |_, _| false),
            Manner::Planar => way.transpose(&axes, split).then_some(())?,
        }
        Some(way)
    }

    /// With these `labels`, of which the first `split` are the codomain; `None` if legs would have to cross.
    pub fn arranged(
        self,
        builder: &mut Builder,
        labels: &[usize],
        split: usize,
        manner: Manner,
    ) -> Result<Option<Stored>> {
        let ends = Dims::from_iter(
            labels.iter().filter_map(|label| self.ends.iter().copied().find(|end| end / 2 == *label)),
        );
        self.way(&ends, split, manner).map(|way| self.tensor.moved(builder, &way)).transpose()
    }

    fn after(self, builder: &mut Builder, way: &Move) -> Result<Self> {
        let ends = way.axes().iter().map(|axis| self.ends[*axis]).collect();
        let tensor = if way.is_nothing() {
            self.tensor
        } else {
            Sparse::Stored(self.tensor.written(builder, way, None)?)
        };
        Ok(Self { tensor, ends, over: None })
    }

    /// Joins the lines that have both ends here. In a plane, those that enclose other legs stay open for now.
    pub fn closed(self, builder: &mut Builder, manner: Manner) -> Result<Self> {
        let mut way = Move::new(self.tensor.structure());
        loop {
            let (row, len) = (way.row.clone(), way.row.len());
            let partner = |at: usize| {
                Some((at, row.iter().position(|axis| self.ends[*axis] == self.ends[row[at]] ^ 1)?))
            };
            let lines = (0..len).filter_map(partner).filter(|(first, last)| first < last);
            let Some((mut first, last)) = lines.min_by_key(|(first, last)| match manner {
                Manner::Planar if last - first == len - 1 => 2,
                _ => 2 * (last - first) - 1,
            }) else {
                break;
            };
            if manner == Manner::Permuting {
                (first + 1..last).rev().for_each(|at| way.swap(at, false));
                // A ket before its bra makes a supertrace.
                if self.ends[row[first]] & 1 == 0 {
                    way.twist(row[first], false);
                }
            } else if last > first + 1 && last - first == len - 1 {
                way.rotate(1);
                first = len - 2;
            } else if last > first + 1 {
                break;
            }
            way.split -= usize::from(first < way.split);
            way.close(first);
        }
        if way.is_nothing() { Ok(self) } else { self.after(builder, &way) }
    }

    /// Contracts over the shared lines. `outline` is the row of labels that the whole network is to have.
    /// `None` if the two cannot be joined in a plane.
    pub fn contract(
        self,
        builder: &mut Builder,
        other: Self,
        manner: Manner,
        outline: &[usize],
    ) -> Result<Option<Self>> {
        let structure = self.tensor.structure();
        if let (Sparse::Stored(a), Sparse::Stored(b)) = (&self.tensor, &other.tensor)
            && (manner == Manner::Planar || structure.symmetry().braiding() == Braiding::Bosonic)
            && other.ends.len() == self.ends.len()
            && (b.structure().split(), b.structure().is_diagonal())
                == (structure.domain().len(), structure.is_diagonal())
            && self.row().iter().rev().zip(other.row()).all(|(a, b)| a ^ 1 == b)
        {
            return Ok(Some(Self::new(trace_of_product(builder, a, b)?, &[])));
        }
        let mut pair = [self, other];
        if let Some(crossing) = pair.iter().rposition(|own| own.over.is_some() && manner == Manner::Planar) {
            pair.swap(crossing, 1);
            if let Some(&([i, j], 2..)) = runs(&pair[0].row(), &pair[1].row()).first() {
                let [tensor, crossing] = pair;
                return tensor.through(builder, &crossing, [i, j])?.closed(builder, manner).map(Some);
            }
        }
        let choices = [[0, 1], [1, 0]].into_iter().flat_map(|[a, b]| {
            let (x, y) = (&pair[a], &pair[b]);
            let splits =
                if manner == Manner::Planar { planar_splits(x, y, outline) } else { permuting_splits(x, y) };
            splits.into_iter().map(move |[rows, depth, columns]| {
                let partners = Dims::from_iter(depth.iter().map(|end| end ^ 1));
                let ends = [[&rows[..], &depth].concat(), [&partners[..], &columns].concat()];
                (
                    x.effort(&ends[0], rows.len()) + y.effort(&ends[1], depth.len()),
                    a,
                    ends,
                    [rows.len(), depth.len()],
                )
            })
        });
        let Some((_, first, ends, splits)) = choices.min_by(|a, b| a.0.total_cmp(&b.0)) else {
            return Ok(None);
        };
        pair.swap(0, first);
        let [a, b] = pair;
        let (Some(mut left), Some(mut right)) =
            (a.way(&ends[0], splits[0], manner), b.way(&ends[1], splits[1], manner))
        else {
            return Ok(None);
        };
        // The twist of a supertrace goes to a factor that is moved anyway.
        let twists_left = !left.is_nothing() && right.is_nothing();
        for end in ends[1][..splits[1]].iter().filter(|end| *end & 1 == 1 && manner == Manner::Permuting) {
            let (way, axis) =
                if twists_left { (&mut left, a.axis(end ^ 1)) } else { (&mut right, b.axis(*end)) };
            axis.into_iter().for_each(|axis| way.twist(axis, false));
        }
        let ends = ends[0][..splits[0]].iter().chain(&ends[1][splits[1]..]).copied().collect();
        let tensor = Sparse::compose(builder, [(a.tensor, left), (b.tensor, right)])?;
        Self { tensor, ends, over: None }.closed(builder, manner).map(Some)
    }

    /// Exchanges the legs from the place `i` of the row on, which meet those of `crossing` from its place `j` back.
    fn through(mut self, builder: &mut Builder, crossing: &Self, [mut i, j]: [usize; 2]) -> Result<Self> {
        let (mut way, row) = (Move::new(self.tensor.structure()), crossing.row());
        if i + 1 == way.row.len() {
            way.rotate(1);
            i -= 1;
        }
        way.swap(i, !crossing.over.is_some_and(|over| over.contains(&row[j])));
        (1..3).for_each(|step| self.ends[way.row[i + step - 1]] = row[(j + step) % 4]);
        self.after(builder, &way)
    }

    /// Roughly how many elements it takes copying to get to these `ends`.
    fn effort(&self, ends: &[usize], split: usize) -> f64 {
        let structure = self.tensor.structure();
        let share = match (Move::row_of(ends, split) == self.row(), structure.symmetry().is_abelian()) {
            (true, _) if split == structure.split() => 0.0,
            // Bending legs recouples nothing.
            (true, false) => 0.3,
            (_, true) if matches!(self.tensor, Sparse::Product(_)) => 0.25,
            _ => 1.0,
        };
        share * structure.parameters() as f64
    }

    /// The ends that are `chosen`, in the best order for a codomain (side 0) or a domain.
    fn side(&self, side: usize, chosen: impl Fn(usize) -> bool) -> Dims {
        let mut row = self.row();
        if side == 1 {
            row.reverse();
        }
        let bent = Dims::from_iter(row.iter().copied().take_while(|end| chosen(*end)));
        let in_memory = Dims::from_iter(
            self.tensor.order().iter().map(|axis| self.ends[*axis]).filter(|end| chosen(*end)),
        );
        if bent.len() == in_memory.len() && !self.tensor.structure().symmetry().is_abelian() {
            bent
        } else {
            in_memory
        }
    }
}

/// Ways to compose `a` with `b`: the codomain of `a`, its domain, and the domain of `b`.
fn permuting_splits(a: &Linked, b: &Linked) -> Vec<[Dims; 3]> {
    let meets = |other: &Linked, end: usize| other.ends.contains(&(end ^ 1));
    let (rows, columns) = (a.side(0, |end| !meets(b, end)), b.side(1, |end| !meets(a, end)));
    let depths =
        [a.side(1, |end| meets(b, end)), b.side(0, |end| meets(a, end)).iter().map(|end| end ^ 1).collect()];
    depths.map(|depth| [rows.clone(), depth, columns.clone()]).into()
}

fn planar_splits(a: &Linked, b: &Linked, outline: &[usize]) -> Vec<[Dims; 3]> {
    let (x, y) = (a.row(), b.row());
    let around = |row: &[usize], first: usize, count: usize| {
        Dims::from_iter(row.iter().cycle().skip(first).take(count).copied())
    };
    let mut runs = runs(&x, &y);
    if runs.is_empty() {
        // Only the outline says between which legs of one the other lies.
        let owner = |label: &usize| {
            [&x, &y]
                .iter()
                .enumerate()
                .find_map(|(k, row)| Some((k, row.iter().position(|end| end / 2 == *label)?)))
        };
        let order = Vec::from_iter(outline.iter().filter_map(owner));
        let first = |k: usize| {
            let starts = (0..order.len()).filter(|i| order[*i].0 == k);
            starts.min_by_key(|i| order[(i + order.len() - 1) % order.len()].0 == k).map_or(0, |i| order[i].1)
        };
        runs.push(([first(0), first(1) + y.len().saturating_sub(1)], 0));
    }
    let split = |([i, j], len): ([usize; 2], usize)| {
        let [depth, columns] =
            [around(&x, i, len), around(&y, j + 1, y.len() - len)].map(|row| row.into_iter().rev().collect());
        [around(&x, i + len, x.len() - len), depth, columns]
    };
    runs.into_iter().map(split).collect()
}

/// The longest stretches of shared lines that lie side by side around both tensors: where each starts in the row
/// `a`, where it ends in `b`, and its length.
pub(super) fn runs(a: &[usize], b: &[usize]) -> Vec<([usize; 2], usize)> {
    let run = |i: usize| {
        let j = b.iter().position(|end| *end == a[i] ^ 1)?;
        let goes_on = |k: &usize| a[(i + k) % a.len()] ^ 1 == b[(j + b.len() - k) % b.len()];
        Some(([i, j], (0..a.len().min(b.len())).take_while(goes_on).count()))
    };
    let mut runs = Vec::from_iter((0..a.len()).filter_map(run));
    let longest = runs.iter().map(|(_, len)| *len).max();
    runs.retain(|(_, len)| Some(*len) == longest);
    runs
}
