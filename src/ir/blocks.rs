//! The two block-sparse operations. The *block transform* has one operand and the *block matmul* two.
//!
//! Both are a table of *patches*: strided boxes of the flat operands, multiplied and added into a box of the result.
//! Exchanging the result with an operand gives the transpose, so that is a table too.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use super::loops::{Axis, OUT, append_simplified};
use super::{Builder, Op, Value};
use crate::types::{DType, Kind, Number, Type, c128, volume};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Blocks {
    pub table: Arc<Table>,
    /// Each is read in row-major order, and conjugated if its flag is set.
    pub operands: SmallVec<[(Value, bool); 2]>,
}

/// In each buffer, two patches with the same offset have the same box, and any others lie apart. What no patch
/// writes is 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Table {
    /// With the end of each one's axes.
    heads: Vec<(c128, [usize; 3], usize)>,
    axes: Vec<Axis>,
    /// How many elements each buffer must have.
    pub reach: [usize; 3],
    /// How often an innermost loop's body runs.
    pub terms: f64,
}

/// `out[…] += coefficient · lhs[…] · rhs[…]`
#[derive(Clone, Copy)]
pub(crate) struct Patch<'a> {
    pub coefficient: c128,
    pub offsets: [usize; 3],
    /// Simplified.
    pub axes: &'a [Axis],
}

impl Table {
    pub fn push(&mut self, coefficient: c128, offsets: [usize; 3], axes: &[Axis]) {
        if axes.iter().any(|axis| axis.extent == 0) {
            return;
        }
        let first = self.axes.len();
        append_simplified(&mut self.axes, axes);
        let (mut ends, mut terms) = (offsets.map(|offset| offset + 1), 1.0);
        for Axis { extent, strides } in &self.axes[first..] {
            (0..3).for_each(|buffer| ends[buffer] += (extent - 1) * strides[buffer]);
            terms *= *extent as f64;
        }
        (self.reach, self.terms) =
            (std::array::from_fn(|buffer| self.reach[buffer].max(ends[buffer])), self.terms + terms);
        self.heads.push((coefficient, offsets, self.axes.len()));
    }

    pub fn len(&self) -> usize {
        self.heads.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.heads[..]) + size_of_val(&self.axes[..])
    }

    pub fn patches(&self) -> impl Iterator<Item = Patch<'_>> {
        self.heads.iter().scan(0, |start, &(coefficient, offsets, end)| {
            Some(Patch { coefficient, offsets, axes: &self.axes[std::mem::replace(start, end)..end] })
        })
    }

    /// The patches in the order of their results. Those that are [`Patch::add_up`] then stand together.
    pub fn by_result(&self) -> Vec<Patch<'_>> {
        let mut patches = Vec::with_capacity(self.len());
        patches.extend(self.patches());
        patches.sort_by_key(|patch| patch.offsets[OUT]);
        patches
    }

    /// With the result and the operand `buffer` exchanged, and with `conj` the coefficients conjugated.
    pub fn transposed(&self, buffer: usize, conj: bool) -> Self {
        self.mapped(|coefficient, offsets, axes| {
            offsets.swap(OUT, buffer);
            axes.iter_mut().for_each(|axis| axis.strides.swap(OUT, buffer));
            *coefficient = if conj { coefficient.conj() } else { *coefficient };
        })
    }

    pub fn mapped(&self, mut change: impl FnMut(&mut c128, &mut [usize; 3], &mut Vec<Axis>)) -> Self {
        let (mut table, mut own) = (Self::default(), Vec::new());
        for Patch { mut coefficient, mut offsets, axes } in self.patches() {
            axes.clone_into(&mut own);
            change(&mut coefficient, &mut offsets, &mut own);
            table.push(coefficient, offsets, &own);
        }
        table
    }

    /// For each patch, the two parts of its coefficient, its offsets, its rank, and each axis.
    pub fn encode(&self) -> Vec<i64> {
        let mut words = Vec::new();
        for Patch { coefficient, offsets, axes } in self.patches() {
            words.extend([coefficient.re, coefficient.im].map(|part| part.to_bits() as i64));
            let loops = axes.iter().flat_map(|axis| [axis.extent].into_iter().chain(axis.strides));
            words.extend(offsets.into_iter().chain([axes.len()]).chain(loops).map(|word| word as i64));
        }
        words
    }

    /// The inverse of [`Table::encode`]. `None` if the words are no table, or one whose offsets could overflow.
    pub fn decode(mut words: &[i64]) -> Option<Self> {
        let mut table = Self::default();
        while let Some(&[re, im, out, lhs, rhs, rank]) = words.split_off(..6) {
            let axis =
                |own: &[i64]| Axis { extent: own[0] as usize, strides: [1, 2, 3].map(|i| own[i] as usize) };
            let axis_words = words.split_off(..(rank as usize).checked_mul(4)?)?;
            let axes = SmallVec::<[Axis; 8]>::from_iter(axis_words.chunks(4).map(axis));
            let offsets = [out, lhs, rhs].map(|offset| offset as usize);
            let reach = |buffer: usize| {
                let lengths = axes.iter().map(|axis| axis.extent as f64 * axis.strides[buffer] as f64);
                offsets[buffer] as f64 + lengths.sum::<f64>()
            };
            let terms = volume(axes.iter().map(|axis| axis.extent));
            if (0..3).map(reach).chain([terms]).any(|size| size > (isize::MAX / 4) as f64) {
                return None;
            }
            let [re, im] = [re, im].map(|bits| f64::from_bits(bits as u64));
            table.push(c128::new(re, im), offsets, &axes);
        }
        words.is_empty().then_some(table)
    }
}

impl Patch<'_> {
    /// True if both write the same box.
    pub fn add_up(&self, other: &Self) -> bool {
        self.offsets[OUT] == other.offsets[OUT]
    }
}

impl Eq for Table {}

/// A summary, so that a pass over a program does not read its tables.
impl Hash for Table {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.len(), self.reach, self.terms.to_bits()).hash(state);
    }
}

impl Blocks {
    pub fn name(&self) -> &'static str {
        if self.operands.len() == 1 { "block_transform" } else { "block_matmul" }
    }
}

impl Builder {
    /// The result is complex if an operand or a coefficient is.
    pub fn blocks(&mut self, table: Table, operands: &[(Value, bool)], shape: &[usize]) -> Value {
        let is_complex = table.heads.iter().any(|(coefficient, ..)| coefficient.im != 0.0);
        let dtype = operands.iter().map(|(value, _)| self.ty(*value).dtype).fold(DType::F32, DType::promote);
        let ty = Type::new(dtype.raise(if is_complex { Kind::Complex } else { Kind::Real }), shape);
        if table.len() == 0 {
            return self.constant(Number::ZERO, ty);
        }
        let operand =
            |&(value, conj): &(Value, bool)| (self.convert(value, ty.dtype), conj && ty.dtype.is_complex());
        let blocks = Blocks { table: Arc::new(table), operands: operands.iter().map(operand).collect() };
        self.push(Op::Blocks(blocks), ty)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_table_that_cannot_overflow_is_decoded() {
        let mut table = Table::default();
        table.push(c128::I, [1, 2, 0], &[Axis { extent: 3, strides: [2, 1, 0] }]);
        let words = table.encode();
        assert_eq!(Table::decode(&words), Some(table));
        assert!((1..words.len()).all(|len| Table::decode(&words[..len]).is_none()));
        // The first two words are the coefficient, which may be anything.
        for place in 2..words.len() {
            for wrong in [-1, i64::MAX] {
                let mut spoiled = words.clone();
                spoiled[place] = wrong;
                assert_eq!(Table::decode(&spoiled), None, "{spoiled:?}");
            }
        }
    }
}
