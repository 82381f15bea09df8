//! Rearranging elements: reshaping, slicing, joining and converting.

use std::sync::Arc;

use ndarray::SliceInfoElem;

use crate::ir::{Builder, Op, Value, Window};
use crate::role::{Role, common_type};
use crate::tensor::{AsOperand, Destination, Operand, Tensor};
use crate::trace::{Callable, Key};
use crate::types::{DType, Dims, Kind, Type, volume};
use crate::{Device, Error, Result, tensor};

/// A slice of a tensor, as the target of `=`, `+=` or `-=`; see [`Tensor::slice_mut`].
pub struct SliceMut<'a> {
    whole: &'a mut Tensor,
    range: Range,
}

/// A slice, resolved against a shape.
struct Range {
    window: Window,
    /// With an extent of 1 on each axis that is indexed by a number.
    extents: Dims,
    /// Without those axes, and with any new ones.
    shape: Dims,
}

/// Applies the operation that `build` makes of its operands' values.
pub(super) fn operation(
    key: Key,
    operands: &[Operand],
    build: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>,
) -> Result<Tensor> {
    Ok(callable(key, operands, build)?.call(operands)?.remove(0))
}

fn callable(
    key: Key,
    operands: &[Operand],
    build: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>,
) -> Result<Arc<Callable>> {
    Callable::cached(&key, operands, |_| {
        operands.iter().try_for_each(refuse_symmetric)?;
        let mut builder = Builder::default();
        let inputs = Vec::from_iter(operands.iter().map(|operand| builder.input("x", operand.stored_type())));
        let dense = |(input, operand): (Value, &Operand)| {
            operand.diagonal().map_or(input, |_| builder.diagonal_matrix(input))
        };
        let inputs = Vec::from_iter(inputs.into_iter().zip(operands).map(dense));
        let result = build(&mut builder, &inputs)?;
        Ok(builder.finish(vec![("y".into(), result)]))
    })
}

fn refuse_symmetric(operand: &Operand) -> Result<()> {
    match operand.signature().2 {
        Role::Symmetric(_) => Err(Error::Argument(format!(
            "{operand:?} is symmetric, so it cannot be reshaped, sliced or joined; see `block`, `to_dense` and `Structure::isometry`"
        ))),
        _ => Ok(()),
    }
}

impl Tensor {
    /// The same elements in another shape, in row-major order. Nothing is copied. In its own shape, a diagonal tensor
    /// stays diagonal.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        refuse_symmetric(&self.as_operand()?)?;
        if self.is_diagonal() && shape == self.shape() {
            return Ok(self.clone());
        }
        let ty = Type::new(self.dtype(), shape);
        if volume(ty.shape.clone()) != volume(self.ty().shape.clone()) {
            return Err(Error::Argument(format!(
                "a tensor of type {} cannot be reshaped to {shape:?}",
                self.ty()
            )));
        }
        ty.check_size()?;
        let needs_program = self.traced().is_some() || self.is_diagonal() && self.device() != Device::CPU;
        self.keeping_width(|x| if needs_program { x.recorded_reshape(shape) } else { Ok(x.shared_as(ty)) })
    }

    /// The diagonal of a square matrix, as a vector. For a symmetric tensor, it must be diagonal, and each multiplet
    /// has one value, in the order of a dense axis.
    pub fn diagonal(&self) -> Result<Self> {
        if let Some(structure) = self.structure().filter(|own| own.is_diagonal()) {
            let sectors = || structure.codomain()[0].sectors().map(|(sector, _)| sector);
            if !sectors().is_sorted() {
                let parts = sectors().map(|sector| self.block(sector)?.diagonal());
                return Self::concatenate(&parts.collect::<Result<Vec<_>>>()?, 0);
            }
        }
        if self.is_diagonal() {
            return Ok(self.stored().clone());
        }
        self.keeping_width(|matrix| tensor!([i] := matrix[i, i]))
    }

    /// The same tensor, with all its elements stored.
    pub fn to_dense(&self) -> Result<Self> {
        match self.structure() {
            Some(structure) => self.embedded(structure),
            None if self.is_diagonal() => self.recorded_reshape(self.shape()),
            None => Ok(self.clone()),
        }
    }

    /// What a tensor in `role` would store of these elements.
    pub(crate) fn stored_as(&self, role: &Role) -> Result<Self> {
        match role {
            _ if self.structure() != role.structure() => {
                let wanted = role.structure().map_or("a dense tensor".into(), ToString::to_string);
                Err(Error::Argument(format!("{:?} is given where {wanted} is needed", self.as_operand()?)))
            }
            Role::Symmetric(_) => Ok(self.stored().clone()),
            Role::Diagonal => self.diagonal(),
            _ => self.to_dense(),
        }
    }

    /// As a program, whose result is dense.
    pub(crate) fn recorded_reshape(&self, shape: &[usize]) -> Result<Self> {
        let operands = [self.as_operand()?];
        operation(Key::new("reshape", &operands).with(shape.iter().copied()), &operands, |builder, x| {
            Ok(builder.reshape(x[0], shape))
        })
    }

    /// The elements in another type, converted as `as` does. A real type takes the real parts.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        self.structure().map_or(Ok(()), |own| own.check_dtype(dtype))?;
        let operands = [self.stored().as_operand()?];
        let key = Key::new("cast", &operands).with([dtype as usize]);
        let stored = operation(key, &operands, |builder, x| Ok(builder.convert(x[0], dtype)))?;
        Ok(stored.in_role(&self.as_operand()?.signature().2.as_tensor()))
    }

    /// The largest absolute value. It has no derivative.
    pub(super) fn largest(&self) -> Result<Self> {
        let operands = [self.stored().as_operand()?];
        operation(Key::new("largest", &operands), &operands, |builder, x| {
            let x = builder.convert(x[0], self.dtype().raise(Kind::Real));
            Ok(builder.push(Op::Largest(x), Type::new(builder.ty(x).dtype.real(), &[])))
        })
    }

    /// A copy of a part, written with `ndarray`'s `s!`: ranges with positive steps, and single indices. The same range
    /// on both axes of a diagonal tensor gives a diagonal tensor.
    ///
    /// ```
    /// use tensorhlo::{Tensor, ndarray::s, tensor};
    ///
    /// let mut f = Tensor::from_fn(&[3, 3], |i| (3 * i[0] + i[1]) as f64)?;
    /// let row = f.slice(s![-1, ..;2])?;
    /// tensor!(f.slice_mut(s![..2, 0])?[i] += row[i])?;
    /// assert_eq!(f.slice(s![.., 0])?.as_slice::<f64>()?, [6.0, 11.0, 6.0]);
    /// # Ok::<(), tensorhlo::Error>(())
    /// ```
    pub fn slice(&self, slice: impl AsRef<[SliceInfoElem]>) -> Result<Self> {
        let range = Range::new(slice.as_ref(), self.shape())?;
        if let Some(vector) = self.as_operand()?.diagonal()
            && let Some(along_diagonal) = range.along_diagonal()
        {
            return Ok(along_diagonal.read(vector)?.in_role(&Role::Diagonal));
        }
        self.keeping_width(|whole| range.read(whole))
    }

    /// A part, to be written by `tensor!`; see [`Tensor::slice`].
    pub fn slice_mut(&mut self, slice: impl AsRef<[SliceInfoElem]>) -> Result<SliceMut<'_>> {
        Ok(SliceMut { range: Range::new(slice.as_ref(), self.shape())?, whole: self })
    }

    /// Joins `parts` along `axis`. Their other extents must be equal.
    pub fn concatenate(parts: &[impl AsOperand], axis: usize) -> Result<Self> {
        let operands = parts.iter().map(AsOperand::as_operand).collect::<Result<Vec<_>>>()?;
        if let [only] = &operands[..]
            && only.diagonal().is_some()
            && axis < 2
        {
            return only.to_tensor();
        }
        operation(Key::new("concatenate", &operands).with([axis]), &operands, |builder, parts| {
            let first =
                parts.first().ok_or_else(|| Error::Argument("there is nothing to concatenate".into()))?;
            let (first, mut ty) = (builder.ty(*first).clone(), builder.ty(*first).clone());
            *ty.shape
                .get_mut(axis)
                .ok_or_else(|| Error::Argument(format!("a tensor of type {first} has no axis {axis}")))? = 0;
            for part in parts.iter().map(|part| builder.ty(*part)) {
                if part.rank() != ty.rank()
                    || (0..ty.rank()).any(|other| other != axis && part.shape[other] != ty.shape[other])
                {
                    return Err(Error::Argument(format!(
                        "{first} and {part} cannot be concatenated along axis {axis}"
                    )));
                }
                ty.shape[axis] += part.shape[axis];
            }
            let roles = operands.iter().map(Operand::signature).map(|(dtype, _, role)| (dtype, role));
            ty.dtype = common_type(roles).unwrap_or(ty.dtype);
            let parts = parts.iter().map(|part| builder.convert(*part, ty.dtype)).collect();
            Ok(builder.push(Op::Concatenate(parts, axis), ty))
        })
    }
}

impl Range {
    fn new(slice: &[SliceInfoElem], whole: &[usize]) -> Result<Self> {
        let count = slice.iter().filter(|part| !part.is_new_axis()).count();
        if count != whole.len() {
            return Err(Error::Argument(format!(
                "the slice has {count} axes, but the tensor has shape {whole:?}"
            )));
        }
        let mut range = Self { window: Window::at(Dims::new()), extents: Dims::new(), shape: Dims::new() };
        for part in slice {
            let axis = range.extents.len();
            let size = whole.get(axis).map_or(0, |size| *size as isize);
            let from_end = |i: isize| if i < 0 { i + size } else { i };
            let (start, end, step) = match *part {
                SliceInfoElem::NewAxis => {
                    range.shape.push(1);
                    continue;
                }
                SliceInfoElem::Index(i) => (from_end(i), from_end(i).saturating_add(1), 1),
                SliceInfoElem::Slice { start, end, step } => {
                    (from_end(start), end.map_or(size, from_end), step)
                }
            };
            if step < 1 {
                return Err(Error::Argument(format!("the step of the slice `{part}` must be positive")));
            }
            if !(0..=size).contains(&start) || !(0..=size).contains(&end) {
                return Err(Error::Argument(format!(
                    "`{part}` is out of range for axis {axis}, which has size {size}"
                )));
            }
            let extent = ((end - start).max(0) as usize).div_ceil(step as usize);
            range.window.start.push(start as usize);
            range.window.step.push(if extent > 1 { step as usize } else { 1 });
            range.extents.push(extent);
            range.shape.extend(part.is_slice().then_some(extent));
        }
        Ok(range)
    }

    /// For a matrix: the range of its diagonal, if this one takes the same rows as columns.
    fn along_diagonal(&self) -> Option<Self> {
        let Window { start, step, .. } = &self.window;
        let is_alike = [start, step, &self.extents].iter().all(|axes| axes[0] == axes[1]);
        (is_alike && self.shape == self.extents).then(|| Self {
            window: Window { step: step[..1].into(), ..Window::at(start[..1].into()) },
            extents: self.extents[..1].into(),
            shape: self.shape[..1].into(),
        })
    }

    fn key(&self, function: &'static str, operands: &[Operand]) -> Key {
        [&self.window.start, &self.window.step, &self.extents, &self.shape]
            .into_iter()
            .cloned()
            .fold(Key::new(function, operands), Key::with)
    }

    fn read(&self, whole: &Tensor) -> Result<Tensor> {
        let operands = [whole.as_operand()?];
        operation(self.key("slice", &operands), &operands, |builder, x| {
            let part =
                builder.push(Op::Slice(x[0], self.window.clone()), Type::new(whole.dtype(), &self.extents));
            Ok(builder.reshape(part, &self.shape))
        })
    }

    /// The program that writes the second of `operands` into this range of the first.
    fn insertion(&self, operands: &[Operand]) -> Result<Arc<Callable>> {
        callable(self.key("insert", operands), operands, |builder, x| {
            let part = builder.reshape(x[1], &self.extents);
            Ok(builder.push(Op::Insert([x[0], part], self.window.clone()), builder.ty(x[0]).clone()))
        })
    }
}

impl Destination for SliceMut<'_> {
    fn old_value(&self) -> Result<Operand<'_>> {
        self.range.read(self.whole).map(Operand::owned)
    }

    fn check_value(&self, value: &Tensor) -> Result<()> {
        let operands = [self.whole.as_operand()?, value.as_operand()?];
        self.range.insertion(&operands)?.check_devices(&operands)
    }

    fn set_value(&mut self, value: Tensor) -> Result<()> {
        let mut operands = [self.whole.lend()?, value.as_operand()?];
        let new = self.range.insertion(&operands)?.update(&mut operands, 1)?.pop();
        drop(operands);
        new.map_or(Ok(()), |new| self.whole.set_value(new))
    }
}
