//! Moving the legs of a tensor, and converting between symmetric and dense tensors.

use super::shape::operation;
use super::{apply, program};
use crate::ir::{Builder, Factor, Value};
use crate::role::Role;
use crate::sparse::{Linked, Sparse, Stored};
use crate::symmetry::{Braiding, Move, Space, Structure};
use crate::tensor::{AsOperand, Operand, Tensor};
use crate::trace::{Callable, Key};
use crate::types::{DType, Dims, join};
use crate::{Error, Notation, Result};

/// Applies the operation that `build` makes of what its operands store.
pub(super) fn symmetric(
    key: Key,
    operands: &[Operand],
    build: impl FnOnce(&mut Builder, &[Value]) -> Result<Stored>,
) -> Result<Tensor> {
    let callable = Callable::cached(&key, operands, |_| {
        let mut builder = Builder::default();
        let inputs = Vec::from_iter(operands.iter().map(|operand| builder.input("x", operand.stored_type())));
        let stored = build(&mut builder, &inputs)?;
        let stored = Sparse::Stored(stored.clone()).moved(&mut builder, &Move::new(stored.structure()))?;
        let value = stored.flat(&mut builder);
        builder.origin.roles = vec![Role::of(stored.layout.structure)];
        Ok(builder.finish(vec![("y".into(), value)]))
    })?;
    Ok(callable.call(operands)?.remove(0))
}

impl Tensor {
    /// The tensor whose legs are these axes of this one. Fermions get their signs; anyons need [`Tensor::braid`].
    pub fn permute(&self, codomain: &[usize], domain: &[usize]) -> Result<Self> {
        self.rearranged("permute", [codomain, domain, &[]], |way, axes| {
            if way.source.symmetry().braiding() == Braiding::Anyonic {
                return Err(Error::Argument(
                    "anyons cannot be permuted; `braid` and `transpose` say how their legs move".into(),
                ));
            }
            way.braid(axes, codomain.len(), |_, _| false);
            Ok(())
        })
    }

    /// As [`Tensor::permute`]. Where two legs cross, the one with the lower of the `levels` passes over the other.
    pub fn braid(&self, codomain: &[usize], domain: &[usize], levels: &[usize]) -> Result<Self> {
        if levels.len() != self.shape().len() {
            return Err(Error::Argument(format!(
                "`braid` needs a level for each of the {} legs",
                self.shape().len()
            )));
        }
        self.rearranged("braid", [codomain, domain, levels], |way, axes| {
            let mut tie = None;
            way.braid(axes, codomain.len(), |a, b| {
                tie = tie.or((levels[a] == levels[b]).then_some([a, b]));
                levels[a] > levels[b]
            });
            let tie = tie.filter(|_| way.braids_anyons);
            tie.map_or(Ok(()), |[a, b]| {
                Err(Error::Argument(format!("the legs {a} and {b} cross, but have the same level")))
            })
        })
    }

    /// As [`Tensor::permute`], for legs that keep their order around the tensor, so that none cross.
    pub fn transpose(&self, codomain: &[usize], domain: &[usize]) -> Result<Self> {
        self.rearranged("transpose", [codomain, domain, &[]], |way, axes| {
            let crossing = || Error::Argument(format!("legs would cross on the way to {codomain:?} ← {domain:?}; that takes `permute` or `braid`"));
            way.transpose(axes, codomain.len()).then_some(()).ok_or_else(crossing)
        })
    }

    /// Bends legs between the ends of the codomain and of the domain, until the codomain has `count`.
    pub fn repartition(&self, count: usize) -> Result<Self> {
        let (row, rank) = (Move::new(self.symmetric("`repartition`")?).row, self.shape().len());
        if count > rank {
            return Err(Error::Argument(format!(
                "a tensor with {rank} legs cannot have {count} in its codomain"
            )));
        }
        let axes = Move::row_of(&row, count);
        self.transpose(&axes[..count], &axes[count..])
    }

    /// Gives each of these legs a full turn, or with `inverse` the opposite one.
    pub fn twist(&self, axes: &[usize], inverse: bool) -> Result<Self> {
        self.on_each_leg("twist", axes, inverse, Move::twist)
    }

    /// Gives each of these legs its [`Space::flip`]. Only the `inverse` undoes that exactly.
    pub fn flip(&self, axes: &[usize], inverse: bool) -> Result<Self> {
        self.on_each_leg("flip", axes, inverse, Move::flip)
    }

    /// The braiding tensor `b ⊗ a ← a ⊗ b`, in which the line of `a` lies on top.
    pub fn crossing(dtype: DType, a: &Space, b: &Space) -> Result<Self> {
        let structure = Structure::new([a, b], [a, b])?;
        structure.check_dtype(dtype)?;
        symmetric(
            Key::new("crossing", &[]).with([dtype as usize]).with(structure.key().iter().copied()),
            &[],
            |builder, _| {
                Linked::crossing(builder, dtype, &[a.clone(), b.clone()], &[0, 1, 2, 3])?
                    .tensor
                    .stored(builder)
            },
        )
    }

    /// The conjugate transpose of a matrix, or of each block of a symmetric tensor, whose sides change places.
    pub fn adjoint(&self) -> Result<Self> {
        let (operands, matrix) = ([self.as_operand()?], self);
        let Some(structure) = self.structure() else { return crate::tensor!([i, j] := conj(matrix[j, i])) };
        symmetric(Key::new("adjoint", &operands), &operands, |_, x| Stored::new(x[0], structure).adjoint())
    }

    /// The composition of two maps: the product of matrices, or block by block. Fermions get no twist.
    pub fn compose(&self, other: &Self) -> Result<Self> {
        let (left, operands) = (self, [self.as_operand()?, other.as_operand()?]);
        let (Some(a), Some(b)) = (self.structure(), other.structure()) else {
            return crate::tensor!([i, j] := left[i, k] * other[k, j]);
        };
        if a.domain() != b.codomain() || a.symmetry() != b.symmetry() {
            return Err(Error::Argument(format!("the domain of {a} is not the codomain of {b}")));
        }
        let key = Key::new("compose", &operands);
        // The notation knows how to differentiate a product with a spectrum.
        if a.is_diagonal() != b.is_diagonal() {
            return apply(key, &operands, |types| {
                let labels =
                    |letter: char, count: usize| join((0..count).map(|axis| format!("{letter}{axis}")), ",");
                let (i, j) = (labels('i', a.split()), labels('j', b.domain().len()));
                let text = format!("@planar [{i};{j}] := x[{i};k] * y[k;{j}]");
                program(&*Notation::cached(&text)?, &["x", "y"], types)
            });
        }
        symmetric(key, &operands, |builder, x| {
            let factors = [(x[0], a), (x[1], b)]
                .map(|(value, own)| (Sparse::Stored(Stored::new(value, own)), Move::new(own)));
            let product = Sparse::compose(builder, factors)?;
            let way = Move::new(product.structure());
            product.moved(builder, &way)
        })
    }

    /// The symmetric tensor with this dense form. It is an error if they differ by more than `rtol` times the norm;
    /// infinity takes the part that has the symmetry, whatever the rest is.
    ///
    /// Along each axis the sectors come as its space lists them, within a sector its copies, and within a copy its states.
    pub fn project_symmetric(&self, structure: &Structure, rtol: f64) -> Result<Self> {
        let dense = self.to_dense()?;
        if dense.shape() != structure.shape() || rtol.is_nan() {
            return Err(Error::Argument(format!(
                "{structure} has the dense shape {:?}, but is given {} with the tolerance {rtol}",
                structure.shape(),
                dense.ty()
            )));
        }
        let operands = [dense.as_operand()?];
        let key = Key::new("project", &operands).with(structure.key().iter().copied());
        let projected = symmetric(key, &operands, |builder, x| {
            let x = builder.convert(x[0], dense.dtype().raise(crate::types::Kind::Real));
            Stored::projection(builder, x, structure)
        })?;
        if rtol < f64::INFINITY {
            let read = |norm: Tensor| {
                norm.item::<f64>().map_err(|fault| match fault {
                    Error::Argument(why) => Error::Argument(format!(
                        "{why}; with an infinite `rtol`, `project_symmetric` reads none"
                    )),
                    other => other,
                })
            };
            let (lost, size) = (read((&dense - projected.to_dense()?)?.norm()?)?, read(dense.norm()?)?);
            if lost.partial_cmp(&(rtol * size)).is_none_or(|order| order.is_gt()) {
                return Err(Error::Argument(format!(
                    "the tensor does not have the symmetry of {structure}: {:.1e} of its norm would be lost, and the tolerance is {rtol:e}",
                    lost / size
                )));
            }
        }
        Ok(projected)
    }

    /// A symmetric diagonal tensor with the zeros of its blocks stored, and any other as it is. The blocks are complex,
    /// as the tangent of a real spectrum may be.
    pub(crate) fn with_full_blocks(&self) -> Result<Self> {
        let Some(structure) = self.structure().filter(|structure| structure.is_diagonal()) else {
            return Ok(self.clone());
        };
        let operands = [self.as_operand()?];
        symmetric(Key::new("full blocks", &operands), &operands, |builder, x| {
            Stored::new(x[0], structure).full(builder, self.dtype().raise(crate::types::Kind::Complex))
        })
    }

    pub(crate) fn embedded(&self, structure: &Structure) -> Result<Self> {
        let operands = [self.stored().as_operand()?];
        operation(
            Key::new("embed", &operands).with(structure.key().iter().copied()),
            &operands,
            |builder, x| Stored::new(x[0], structure).to_dense(builder),
        )
    }

    /// Each block, times this `power` of its sector's dimension.
    pub(crate) fn weighted(&self, power: f64) -> Result<Self> {
        let Some(structure) = self.structure().filter(|own| !own.symmetry().is_abelian()) else {
            return Ok(self.clone());
        };
        let operands = [self.as_operand()?];
        symmetric(
            Key::new("weighted", &operands).with([power.to_bits() as usize]),
            &operands,
            |builder, x| Ok(Stored::new(builder.weighted(x[0], operands[0].signature().2, power), structure)),
        )
    }

    /// `arguments` are the axes of the codomain and of the domain, and whatever else `go` depends on.
    fn rearranged(
        &self,
        name: &'static str,
        arguments: [&[usize]; 3],
        go: impl FnOnce(&mut Move, &[usize]) -> Result<()>,
    ) -> Result<Self> {
        let (operands, axes) =
            ([self.as_operand()?], Dims::from_iter(arguments[0].iter().chain(arguments[1]).copied()));
        let rank = self.shape().len();
        if axes.len() != rank || (0..rank).any(|axis| !axes.contains(&axis)) {
            return Err(Error::Argument(format!(
                "`{name}` needs each of the {rank} axes once, but is given {axes:?}"
            )));
        }
        let key =
            arguments.iter().fold(Key::new(name, &operands), |key, list| key.with(list.iter().copied()));
        match self.structure() {
            Some(_) => self.moved(key, |way| go(way, &axes)),
            None if self.is_diagonal() => Ok(self.clone()),
            None => self.keeping_width(|_| {
                operation(key, &operands, |builder, x| {
                    Ok(builder.add(vec![Factor::plain(x[0], rank).into()], &axes))
                })
            }),
        }
    }

    fn on_each_leg(
        &self,
        name: &'static str,
        axes: &[usize],
        inverse: bool,
        step: fn(&mut Move, usize, bool),
    ) -> Result<Self> {
        if let Some(axis) = axes.iter().find(|axis| **axis >= self.shape().len()) {
            return Err(Error::Argument(format!(
                "a tensor with {} legs has no axis {axis}",
                self.shape().len()
            )));
        }
        let key = Key::new(name, &[self.as_operand()?]).with(axes.iter().copied().chain([inverse.into()]));
        self.moved(key, |way| {
            axes.iter().for_each(|axis| step(way, *axis, inverse));
            Ok(())
        })
    }

    /// A dense tensor stays as it is.
    fn moved(&self, key: Key, go: impl FnOnce(&mut Move) -> Result<()>) -> Result<Self> {
        let Some(structure) = self.structure() else { return Ok(self.clone()) };
        symmetric(key, &[self.as_operand()?], |builder, x| {
            let mut way = Move::new(structure);
            go(&mut way)?;
            Sparse::Stored(Stored::new(x[0], structure)).moved(builder, &way)
        })
    }
}
