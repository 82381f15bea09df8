//! Rust functions as programs.

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::sync::Arc;

use super::callable::cached_bytes;
use super::{AsTree, Closure, Flat, InPlace, Key, Parts, Recording, Trace, Tree};
use crate::cache::Cache;
use crate::ir::Value;
use crate::role::Role;
use crate::{Device, Engine, Module, Program, Result, Target};

/// A function of up to eight references to [`Tree`]s or slices of them, which returns a `Result` of a tree.
///
/// `Signature` only tells the cases apart, and is always inferred.
#[diagnostic::on_unimplemented(
    note = "a traced function takes references, such as `&Tensor` and `&[Tensor]`; a scalar is a `&Tensor` too"
)]
pub trait Function<Signature> {
    /// Its one parameter, or the tuple of them.
    type Inputs: Tree;
    /// Its first parameter, to which derivatives are taken.
    type First: Tree;
    /// The others: `()`, the second, or a tuple.
    type Rest: Tree;
    /// What it returns.
    type Output: Tree;

    #[doc(hidden)]
    fn apply(&self, inputs: &Self::Inputs) -> Result<Self::Output>;
}

macro_rules! functions {
    ($(($A:ident $a:ident $(, $B:ident $b:ident)*))*) => {$(
        #[allow(unused_parens)]
        impl<F, R: Tree, $A: ?Sized + ToOwned<Owned: Tree> $(, $B: ?Sized + ToOwned<Owned: Tree>)*> Function<fn(&$A $(, &$B)*) -> R> for F
        where
            F: Fn(&$A $(, &$B)*) -> Result<R>,
        {
            type Inputs = ($A::Owned $(, $B::Owned)*);
            type First = $A::Owned;
            type Rest = ($($B::Owned),*);
            type Output = R;

            fn apply(&self, ($a $(, $b)*): &Self::Inputs) -> Result<R> {
                self($a.borrow() $(, $b.borrow())*)
            }
        }

        #[allow(unused_parens)]
        impl<F, R: Tree + Clone, $A: ?Sized + ToOwned<Owned: Tree> $(, $B: ?Sized + ToOwned<Owned: Tree>)*> Function<(fn(&$A $(, &$B)*), R)> for InPlace<F, R>
        where
            F: Fn(&mut R, &$A $(, &$B)*) -> Result<()>,
        {
            type Inputs = ($A::Owned $(, $B::Owned)*);
            type First = $A::Owned;
            type Rest = ($($B::Owned),*);
            type Output = R;

            fn apply(&self, ($a $(, $b)*): &Self::Inputs) -> Result<R> {
                let mut output = self.output.clone();
                (self.function)(&mut output, $a.borrow() $(, $b.borrow())*).map(|()| output)
            }
        }
    )*};
}

functions! {
    (A a)
    (A a, B b)
    (A a, B b, C c)
    (A a, B b, C c, D d)
    (A a, B b, C c, D d, E e)
    (A a, B b, C c, D d, E e, G g)
    (A a, B b, C c, D d, E e, G g, H h)
    (A a, B b, C c, D d, E e, G g, H h, I i)
}

/// A function that is compiled for each signature that it is called with; see [`jit`].
pub struct Jit<F, Signature> {
    function: F,
    memory_limit: Option<u64>,
    /// Each with the lengths of the vectors in its result.
    traces: Cache<(Closure, Vec<usize>)>,
    signature: PhantomData<Signature>,
}

/// Compiles `function` into one program, which is simplified as a whole.
///
/// The function runs once for each combination of types and shapes, on stand-ins that record what it does. So it
/// cannot read the numbers of its arguments, and whatever it captures keeps the value that it had then.
///
/// ```
/// use tensorhlo::{Tensor, jit, ndarray::array, tensor};
///
/// let step = jit(|h: &Tensor, x: &Tensor, shift: &Tensor| {
///     let y = tensor!([i] := h[i, j] * x[j] - shift * x[i])?;
///     &y / y.norm()?
/// });
/// let y = step.call((array![[1.0, 3.0], [3.0, 5.0]], array![0.0, 1.0], 1.0))?;
/// assert_eq!(y.as_slice::<f64>()?, [0.6, 0.8]);
/// # Ok::<(), tensorhlo::Error>(())
/// ```
pub fn jit<F: Function<S>, S>(function: F) -> Jit<F, S> {
    Jit { function, memory_limit: None, traces: Cache::new(), signature: PhantomData }
}

/// The portable StableHLO of `function`, for arguments like these.
///
/// `main` takes the arguments' tensors in order, and then any that the function captured.
pub fn code_hlo<F: Function<S>, S>(function: F, arguments: impl AsTree<F::Inputs>) -> Result<Module> {
    jit(function).program(arguments)?.stablehlo(Target::Portable)
}

impl<F: Function<S>, S> Jit<F, S> {
    /// Computes in slices where intermediates would take more than `bytes`. So do its derivatives.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), traces: Cache::new(), ..self }
    }

    /// Calls the function with one argument, or with a tuple of them.
    pub fn call(&self, arguments: impl AsTree<F::Inputs>) -> Result<F::Output> {
        let flat = Flat::of(&arguments)?;
        let (closure, lengths) = &*self.trace(&flat)?;
        Ok(Parts::build(closure.call(&flat.leaves)?, lengths))
    }

    /// The program that [`Jit::call`] would run, to print or to plan.
    pub fn program(&self, arguments: impl AsTree<F::Inputs>) -> Result<Program> {
        Ok(self.trace(&Flat::of(&arguments)?)?.0.callable.finished()?.into_owned())
    }

    fn trace(&self, arguments: &Flat) -> Result<Arc<(Closure, Vec<usize>)>> {
        let device = Device::of_first(&arguments.leaves).map(Device::word);
        let key = Key::new("jit", &arguments.leaves).with(arguments.lengths.iter().copied()).with(device);
        if let Some(found) = self.traces.get(key.words()) {
            return Ok(found);
        }
        let mut recording = Recording::default();
        recording.memory_limit = self.memory_limit;
        let parameters = recording.parameters(&arguments.leaves)?;
        let (results, roles, lengths) = recording.apply(&self.function, &parameters, arguments)?;
        (recording.builder.origin.roles, recording.builder.origin.operands) = (roles, arguments.roles());
        let closure = recording.closure(&parameters, &results)?;
        if closure.captures_traced() {
            return Ok(Arc::new((closure, lengths)));
        }
        let bytes = cached_bytes(&closure.callable.program, Engine::of(&arguments.leaves).device());
        Ok(self.traces.put(key.words().into(), (closure, lengths), bytes))
    }
}

impl Recording {
    /// Records `function` on `values`, arranged like `arguments`. Returns its results, their roles, and
    /// the lengths of their vectors.
    pub(crate) fn apply<F: Function<S>, S>(
        &mut self,
        function: &F,
        values: &[Value],
        arguments: &Flat,
    ) -> Result<(Vec<Value>, Vec<Role>, Vec<usize>)> {
        Trace::with(self, |trace| {
            let stand_ins = values
                .iter()
                .zip(&arguments.leaves)
                .map(|(value, leaf)| trace.tensor(*value, leaf.signature().2));
            let output =
                function.apply(&Parts::build(stand_ins.collect::<Result<Vec<_>>>()?, &arguments.lengths))?;
            let flat = Flat::of::<F::Output>(&output)?;
            Ok((
                flat.leaves.iter().map(|leaf| trace.value(leaf)).collect::<Result<_>>()?,
                flat.roles(),
                flat.lengths.to_vec(),
            ))
        })
    }
}
