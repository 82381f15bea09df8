//! The arguments and results of traced functions: tensors, and tuples and vectors of them.

use smallvec::SmallVec;

use crate::Result;
use crate::role::Role;
use crate::tensor::{AsOperand, Operand, Tensor};

/// A [`Tensor`], or a tuple or `Vec` of trees.
pub trait Tree: AsTree<Self> + Sized {
    #[doc(hidden)]
    fn rebuild(parts: &mut Parts) -> Self;
}

/// What can be passed where a function takes the [`Tree`] `T`: the same structure, borrowed or not, with any
/// [`AsOperand`] for each tensor and any slice or array for each vector.
#[diagnostic::on_unimplemented(message = "`{Self}` does not match the function's parameters, `{T}`")]
pub trait AsTree<T> {
    #[doc(hidden)]
    fn flatten<'a>(&'a self, flat: &mut Flat<'a>) -> Result<()>;
}

/// A tree as a list.
#[derive(Default)]
pub struct Flat<'a> {
    pub(crate) leaves: SmallVec<[Operand<'a>; 4]>,
    /// Of the vectors in it.
    pub(crate) lengths: SmallVec<[usize; 4]>,
}

/// What is left to build trees from.
pub struct Parts<'a> {
    leaves: &'a mut dyn Iterator<Item = Tensor>,
    lengths: std::slice::Iter<'a, usize>,
}

impl<'a> Flat<'a> {
    pub(crate) fn of<T>(tree: &'a impl AsTree<T>) -> Result<Self> {
        let mut flat = Self::default();
        tree.flatten(&mut flat)?;
        Ok(flat)
    }

    /// Plain numbers count as dense.
    pub(crate) fn roles(&self) -> Vec<Role> {
        self.leaves.iter().map(|leaf| leaf.signature().2.as_tensor()).collect()
    }
}

impl Parts<'_> {
    pub(crate) fn build<T: Tree>(leaves: impl IntoIterator<Item = Tensor>, lengths: &[usize]) -> T {
        T::rebuild(&mut Parts { leaves: &mut leaves.into_iter(), lengths: lengths.iter() })
    }
}

impl Tree for Tensor {
    fn rebuild(parts: &mut Parts) -> Self {
        parts.leaves.next().expect("the parts come from a tree of this type")
    }
}

impl<A: AsOperand> AsTree<Tensor> for A {
    fn flatten<'a>(&'a self, flat: &mut Flat<'a>) -> Result<()> {
        self.as_operand().map(|operand| flat.leaves.push(operand))
    }
}

impl<T: Tree> Tree for Vec<T> {
    fn rebuild(parts: &mut Parts) -> Self {
        let len = parts.lengths.next().copied().unwrap_or_default();
        (0..len).map(|_| T::rebuild(parts)).collect()
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty),*) => {$(
        impl<T, A: AsTree<T>, $($generics)*> AsTree<Vec<T>> for $list {
            fn flatten<'a>(&'a self, flat: &mut Flat<'a>) -> Result<()> {
                flat.lengths.push(self.len());
                self.iter().try_for_each(|item| item.flatten(flat))
            }
        }
    )*};
}

lists!([] Vec<A>, [] &Vec<A>, [] &[A], [const N: usize] [A; N], [const N: usize] &[A; N]);

macro_rules! tuples {
    ($(($($T:ident $A:ident $i:tt),*))*) => {$(
        #[allow(unused_variables, clippy::unused_unit)]
        impl<$($T: Tree),*> Tree for ($($T,)*) {
            fn rebuild(parts: &mut Parts) -> Self {
                ($($T::rebuild(parts),)*)
            }
        }

        #[allow(unused_variables)]
        impl<$($T, $A: AsTree<$T>),*> AsTree<($($T,)*)> for ($($A,)*) {
            fn flatten<'a>(&'a self, flat: &mut Flat<'a>) -> Result<()> {
                $(self.$i.flatten(flat)?;)*
                Ok(())
            }
        }

        impl<$($T, $A: AsTree<$T>),*> AsTree<($($T,)*)> for &($($A,)*) {
            fn flatten<'a>(&'a self, flat: &mut Flat<'a>) -> Result<()> {
                <($($A,)*) as AsTree<($($T,)*)>>::flatten(self, flat)
            }
        }
    )*};
}

tuples! {
    ()
    (T0 A0 0, T1 A1 1)
    (T0 A0 0, T1 A1 1, T2 A2 2)
    (T0 A0 0, T1 A1 1, T2 A2 2, T3 A3 3)
    (T0 A0 0, T1 A1 1, T2 A2 2, T3 A3 3, T4 A4 4)
    (T0 A0 0, T1 A1 1, T2 A2 2, T3 A3 3, T4 A4 4, T5 A5 5)
    (T0 A0 0, T1 A1 1, T2 A2 2, T3 A3 3, T4 A4 4, T5 A5 5, T6 A6 6)
    (T0 A0 0, T1 A1 1, T2 A2 2, T3 A3 3, T4 A4 4, T5 A5 5, T6 A6 6, T7 A7 7)
}
