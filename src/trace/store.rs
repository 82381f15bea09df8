//! Writing a tree of results into the caller's own tensors, and functions that write their result themselves.

use super::{Flat, Tree};
use crate::tensor::{Destination, Tensor};
use crate::{Error, OperandType, Result};

/// Mutable references to [`Destination`]s, arranged like the [`Tree`] `T`.
pub trait Destinations<T> {
    #[doc(hidden)]
    fn collect<'a>(&'a mut self, all: &mut Vec<&'a mut dyn Destination>);
}

impl<D: Destination> Destinations<Tensor> for &mut D {
    fn collect<'a>(&'a mut self, all: &mut Vec<&'a mut dyn Destination>) {
        all.push(*self);
    }
}

impl<D: Destination> Destinations<Vec<Tensor>> for &mut [D] {
    fn collect<'a>(&'a mut self, all: &mut Vec<&'a mut dyn Destination>) {
        all.extend(self.iter_mut().map(|destination| destination as &mut dyn Destination));
    }
}

macro_rules! tuples {
    ($(($($T:ident $D:ident $i:tt),*))*) => {$(
        impl<$($T, $D: Destinations<$T>),*> Destinations<($($T,)*)> for ($($D,)*) {
            fn collect<'a>(&'a mut self, all: &mut Vec<&'a mut dyn Destination>) {
                $(self.$i.collect(all);)*
            }
        }
    )*};
}

tuples! {
    (T0 D0 0, T1 D1 1)
    (T0 D0 0, T1 D1 1, T2 D2 2)
    (T0 D0 0, T1 D1 1, T2 D2 2, T3 D3 3)
    (T0 D0 0, T1 D1 1, T2 D2 2, T3 D3 3, T4 D4 4)
}

/// Writes `results` into tensors, arrays or numbers of the same types and shapes, where those live. If one
/// cannot be written, none is.
///
/// ```
/// use tensorhlo::{Tensor, ndarray::array, store, tensor, value_and_gradient};
///
/// let (mut value, mut slope) = (0.0, array![0.0, 0.0]);
/// store(value_and_gradient(|x: &Tensor| tensor!(x[i] * x[i]), array![1.0, 2.0], ())?, (&mut value, &mut slope))?;
/// assert_eq!((value, slope), (5.0, array![2.0, 4.0]));
/// # Ok::<(), tensorhlo::Error>(())
/// ```
pub fn store<T: Tree>(results: T, mut destinations: impl Destinations<T>) -> Result<()> {
    let (leaves, mut places) = (Flat::of::<T>(&results)?.leaves, Vec::new());
    destinations.collect(&mut places);
    let dense = |ty| match ty {
        OperandType::Diagonal(ty) | OperandType::Widened { ty, .. } => ty.into(),
        other => other,
    };
    let given = Vec::from_iter(leaves.iter().map(|leaf| dense(leaf.ty())));
    let old = places.iter().map(|place| place.old_value().map(|old| (dense(old.ty()), old.device())));
    let (room, devices): (Vec<_>, Vec<_>) = old.collect::<Result<_>>()?;
    if given != room {
        let [given, room] = [given, room].map(|types| crate::types::join(types, ", "));
        return Err(Error::Argument(format!("results of the types ({given}) cannot be stored in ({room})")));
    }
    let mut values = Vec::new();
    for ((place, leaf), device) in places.iter().zip(&leaves).zip(devices) {
        let value = leaf.to_tensor()?;
        let value = if value.traced().is_some() { value } else { value.to(device)? };
        place.check_value(&value)?;
        values.push(value);
    }
    places.into_iter().zip(values).try_for_each(|(place, value)| place.set_value(value))
}

/// A function that writes its first parameter, seen as one that returns it; see [`in_place`].
pub struct InPlace<F, Y> {
    pub(super) function: F,
    pub(super) output: Y,
}

/// Makes `function(&mut y, x, …)` a function of `x, …`, for [`jit`](crate::jit) and the derivatives.
///
/// Each call starts from a copy of `y` and returns it, so [`store`] is what changes the caller's own.
pub fn in_place<F, Y: Tree + Clone>(function: F, y: &Y) -> InPlace<F, Y> {
    InPlace { function, output: y.clone() }
}
