//! The StableHLO operations that the lowerings use: their result types and how they are spelled.

use tensorhlo_linalg::Routine;

use super::literal::{array, literal};
use super::module::{Block, Ssa, mask_type, tensor_type, types};
use crate::ir::{Location, Shapes};
use crate::types::{DType, Dims, Number, Type, join};

/// Axes of the left and of the right operand that belong together.
pub(super) type Paired = [Vec<usize>; 2];

/// A sum in single precision of more terms than this is done in double precision, since XLA and IREE add the terms one
/// after another.
const LONG_SUM: f64 = 8192.0;
/// Products that use each element more often than this stay in single precision, where they are faster.
const THIN_PRODUCT: f64 = 16.0;

/// The type in which to add up sums of this many `terms`, which use each element of their largest operand `reuse` times.
pub(super) fn accumulator(dtype: DType, terms: f64, reuse: f64) -> DType {
    let is_lossy = dtype.real() == DType::F32 && terms > LONG_SUM * reuse && reuse <= THIN_PRODUCT;
    if is_lossy { dtype.promote(DType::F64) } else { dtype }
}

/// An operation with one result, on its way to becoming text.
struct Operation<'a> {
    name: &'a str,
    operands: &'a [&'a Ssa],
    /// As the generic form has them. They go into its dictionary of attributes: in bytecode, tools that know
    /// StableHLO could not read them as properties.
    properties: &'a str,
    result: String,
}

impl<'a> Operation<'a> {
    fn new(name: &'a str, operands: &'a [&'a Ssa], properties: &'a str, ty: &Type) -> Self {
        Self { name, operands, properties, result: tensor_type(ty) }
    }

    fn signature(&self) -> String {
        format!("({}) -> {}", types(self.operands.iter().copied()), self.result)
    }

    fn generic(&self, regions: &str) -> String {
        let properties =
            if self.properties.is_empty() { String::new() } else { format!(" {{{}}}", self.properties) };
        format!(
            "\"stablehlo.{}\"({}){regions}{properties} : {}",
            self.name,
            join(self.operands, ", "),
            self.signature()
        )
    }

    /// Both forms, where `rest` stands between the name and the signature in the usual one.
    fn forms(&self, rest: &str) -> [String; 2] {
        [format!("stablehlo.{}{rest} : {}", self.name, self.signature()), self.generic("")]
    }
}

impl Block {
    fn one(&mut self, forms: [String; 2], ty: Type) -> Ssa {
        self.push(forms, &[ty]).remove(0)
    }

    /// An operation whose usual form is `name operands, details : signature`.
    fn op(&mut self, name: &str, operands: &[&Ssa], details: &str, properties: &str, ty: Type) -> Ssa {
        self.one(
            Operation::new(name, operands, properties, &ty)
                .forms(&format!(" {}{details}", join(operands, ", "))),
            ty,
        )
    }

    /// An operation whose usual form names the result's type only.
    fn short_op(&mut self, name: &str, operands: &[&Ssa], usual: &str, properties: &str, ty: Type) -> Ssa {
        let operation = Operation::new(name, operands, properties, &ty);
        self.one([format!("stablehlo.{name} {usual} : {}", operation.result), operation.generic("")], ty)
    }

    /// `add`, `negate` and the like, whose operands have the result's type.
    pub(super) fn elementwise(&mut self, name: &str, operands: &[&Ssa]) -> Ssa {
        let Ssa { ty, is_mask, .. } = operands[0];
        let operation = Operation { name, operands, properties: "", result: operands[0].mlir_type() };
        let usual = format!("stablehlo.{name} {} : {}", join(operands, ", "), operation.result);
        let mut result = self.one([usual, operation.generic("")], ty.clone());
        result.is_mask = *is_mask;
        result
    }

    /// `convert`, `real` and the like, which change the element type.
    pub(super) fn retype(&mut self, name: &str, operands: &[&Ssa], dtype: DType) -> Ssa {
        self.op(name, operands, "", "", Type::new(dtype, &operands[0].ty.shape))
    }

    /// A real number gets its imaginary part by name, since IREE miscompiles that `convert`.
    pub(super) fn cast(&mut self, x: &Ssa, dtype: DType) -> Ssa {
        match x.ty.dtype {
            own if own == dtype => x.clone(),
            own if own.is_complex() || !dtype.is_complex() => self.retype("convert", &[x], dtype),
            _ => {
                let re = self.cast(x, dtype.real());
                let im = self.splat(Number::ZERO, &re.ty);
                self.retype("complex", &[&re, &im], dtype)
            }
        }
    }

    pub(super) fn conj(&mut self, x: &Ssa) -> Ssa {
        if !x.ty.dtype.is_complex() {
            return x.clone();
        }
        let [re, im] = ["real", "imag"].map(|part| self.retype(part, &[x], x.ty.dtype.real()));
        let im = self.elementwise("negate", &[&im]);
        self.retype("complex", &[&re, &im], x.ty.dtype)
    }

    pub(super) fn splat(&mut self, number: Number, ty: &Type) -> Ssa {
        self.constant(&literal(number, ty.dtype), ty.clone())
    }

    pub(super) fn constant(&mut self, elements: &str, ty: Type) -> Ssa {
        let value = format!("dense<{elements}>");
        self.short_op("constant", &[], &value, &format!("value = {value} : {}", tensor_type(&ty)), ty)
    }

    pub(super) fn iota(&mut self, shape: &[usize], axis: usize) -> Ssa {
        let ty = Type::new(DType::I64, shape);
        self.short_op("iota", &[], &format!("dim = {axis}"), &format!("iota_dimension = {axis} : i64"), ty)
    }

    /// Axis `k` of the result is axis `permutation[k]` of `x`.
    pub(super) fn transpose(&mut self, x: &Ssa, permutation: &[usize]) -> Ssa {
        let ty =
            Type { dtype: x.ty.dtype, shape: permutation.iter().map(|axis| x.ty.shape[*axis]).collect() };
        let properties = format!("permutation = {}", array(permutation));
        self.op("transpose", &[x], &format!(", dims = {permutation:?}"), &properties, ty)
    }

    /// Axis `k` of `x` becomes axis `axes[k]` of the result.
    pub(super) fn broadcast(&mut self, x: &Ssa, axes: &[usize], shape: &[usize]) -> Ssa {
        let properties = format!("broadcast_dimensions = {}", array(axes));
        self.op(
            "broadcast_in_dim",
            &[x],
            &format!(", dims = {axes:?}"),
            &properties,
            Type::new(x.ty.dtype, shape),
        )
    }

    pub(super) fn concatenate(&mut self, parts: &[&Ssa], axis: usize) -> Ssa {
        let mut ty = parts[0].ty.clone();
        ty.shape[axis] = parts.iter().map(|part| part.ty.shape[axis]).sum();
        self.op("concatenate", parts, &format!(", dim = {axis}"), &format!("dimension = {axis} : i64"), ty)
    }

    pub(super) fn reshape(&mut self, x: &Ssa, shape: &[usize]) -> Ssa {
        if *x.ty.shape == *shape {
            x.clone()
        } else {
            self.op("reshape", &[x], "", "", Type::new(x.ty.dtype, shape))
        }
    }

    pub(super) fn flat(&mut self, x: &Ssa) -> Ssa {
        self.reshape(x, &[x.ty.len()])
    }

    /// The elements of all `parts`, as one vector.
    pub(super) fn joined(&mut self, parts: &[Ssa]) -> Ssa {
        match Vec::from_iter(parts.iter().map(|part| self.flat(part))) {
            mut only if only.len() == 1 => only.remove(0),
            parts => self.concatenate(&Vec::from_iter(&parts), 0),
        }
    }

    pub(super) fn slice(&mut self, x: &Ssa, start: &[usize], step: &[usize], ty: Type) -> Ssa {
        let limit =
            Dims::from_iter((0..ty.rank()).map(|axis| start[axis] + (ty.shape[axis] - 1) * step[axis] + 1));
        let ranges =
            join((0..ty.rank()).map(|axis| format!("{}:{}:{}", start[axis], limit[axis], step[axis])), ", ");
        let properties = format!(
            "start_indices = {}, limit_indices = {}, strides = {}",
            array(start),
            array(limit),
            array(step)
        );
        self.op("slice", &[x], &format!(" [{ranges}]"), &properties, ty)
    }

    pub(super) fn dynamic_slice(&mut self, x: &Ssa, start: &[Ssa], ty: Type) -> Ssa {
        let operands = Vec::from_iter([x].into_iter().chain(start));
        self.op(
            "dynamic_slice",
            &operands,
            &format!(", sizes = {:?}", ty.shape),
            &format!("slice_sizes = {}", array(&ty.shape)),
            ty,
        )
    }

    pub(super) fn dynamic_update_slice(&mut self, whole: &Ssa, part: &Ssa, start: &[Ssa]) -> Ssa {
        self.op(
            "dynamic_update_slice",
            &Vec::from_iter([whole, part].into_iter().chain(start)),
            "",
            "",
            whole.ty.clone(),
        )
    }

    /// Zeros of the given `shape`, with `x` from `start` on at every `step`.
    pub(super) fn pad(&mut self, x: &Ssa, start: &[usize], step: &[usize], shape: &[usize]) -> Ssa {
        let zero = self.splat(Number::ZERO, &Type::new(x.ty.dtype, &[]));
        let high = Dims::from_iter(
            (0..shape.len()).map(|axis| shape[axis] - start[axis] - (x.ty.shape[axis] - 1) * step[axis] - 1),
        );
        let interior = Dims::from_iter(step.iter().map(|step| step - 1));
        let details = format!(", low = {start:?}, high = {high:?}, interior = {interior:?}");
        let properties = format!(
            "edge_padding_low = {}, edge_padding_high = {}, interior_padding = {}",
            array(start),
            array(high),
            array(interior)
        );
        self.op("pad", &[x, &zero], &details, &properties, Type::new(x.ty.dtype, shape))
    }

    /// `direction` is `EQ`, `LT` or the like.
    pub(super) fn compare(&mut self, direction: &str, x: &Ssa, y: &Ssa) -> Ssa {
        let (operands, properties) =
            ([x, y], format!("comparison_direction = #stablehlo<comparison_direction {direction}>"));
        let operation = Operation {
            result: mask_type(&x.ty.shape),
            ..Operation::new("compare", &operands, &properties, &x.ty)
        };
        let mut mask = self.one(operation.forms(&format!(" {direction}, {x}, {y}")), x.ty.clone());
        mask.is_mask = true;
        mask
    }

    pub(super) fn select(&mut self, mask: &Ssa, yes: &Ssa, no: &Ssa) -> Ssa {
        self.op("select", &[mask, yes, no], "", "", yes.ty.clone())
    }

    /// At the highest precision, since GPUs otherwise round f32 to TF32.
    pub(super) fn dot_general(
        &mut self,
        operands: [&Ssa; 2],
        batch: &Paired,
        summed: &Paired,
        ty: Type,
    ) -> Ssa {
        let (mut details, mut numbers) = (String::new(), Vec::new());
        for (role, [lhs, rhs]) in [("batching", batch), ("contracting", summed)] {
            if !lhs.is_empty() || role == "contracting" {
                details += &format!(", {role}_dims = {lhs:?} x {rhs:?}");
                numbers.push(format!("lhs_{role}_dimensions = {lhs:?}, rhs_{role}_dimensions = {rhs:?}"));
            }
        }
        let highest = "#stablehlo<precision HIGHEST>";
        let properties = format!(
            "dot_dimension_numbers = #stablehlo.dot<{}>, precision_config = [{highest}, {highest}]",
            numbers.join(", ")
        );
        self.op("dot_general", &operands, &(details + ", precision = [HIGHEST, HIGHEST]"), &properties, ty)
    }

    /// Indexes the axes `indexed` of `x` by the last axis of `indices`. The others become the axes `whole`.
    pub(super) fn gather(
        &mut self,
        x: &Ssa,
        indices: &Ssa,
        indexed: &[usize],
        whole: &[usize],
        ty: Type,
    ) -> Ssa {
        let mut collapsed = indexed.to_vec();
        collapsed.sort_unstable();
        let sizes =
            x.ty.shape.iter().enumerate().map(|(axis, n)| if indexed.contains(&axis) { 1 } else { *n });
        let properties = format!(
            "dimension_numbers = #stablehlo.gather<offset_dims = {whole:?}, collapsed_slice_dims = {collapsed:?}, \
             start_index_map = {indexed:?}, index_vector_dim = {}>, slice_sizes = {}",
            indices.ty.rank() - 1,
            array(sizes)
        );
        let text = Operation::new("gather", &[x, indices], &properties, &ty).generic("");
        self.one([text.clone(), text], ty)
    }

    /// Combines the elements along `axes` with the operation `name`, starting from 0.
    pub(super) fn reduce(&mut self, name: &str, x: &Ssa, axes: &[usize]) -> Ssa {
        self.reduce_from(Number::ZERO, name, x, axes)
    }

    pub(super) fn reduce_from(&mut self, start: Number, name: &str, x: &Ssa, axes: &[usize]) -> Ssa {
        let start = self.splat(start, &Type::new(x.ty.dtype, &[]));
        let kept = (0..x.ty.rank()).filter(|axis| !axes.contains(axis));
        let ty = Type { dtype: x.ty.dtype, shape: kept.map(|axis| x.ty.shape[axis]).collect() };
        let region = self.combiner(name, ty.dtype);
        let (operands, properties) = ([x, &start], format!("dimensions = {}", array(axes)));
        let operation = Operation::new("reduce", &operands, &properties, &ty);
        let [usual, _] = operation
            .forms(&format!("({x} init: {start}) applies stablehlo.{name} across dimensions = {axes:?}"));
        self.one([usual, operation.generic(&format!(" ({region})"))], ty)
    }

    /// The same over all replicas, without a start.
    pub(super) fn all_reduce(&mut self, name: &str, x: &Ssa, replicas: usize) -> Ssa {
        let groups =
            format!("replica_groups = dense<[{:?}]> : tensor<1x{replicas}xi64>", Vec::from_iter(0..replicas));
        let region = self.combiner(name, x.ty.dtype);
        let text = Operation::new("all_reduce", &[x], &groups, &x.ty).generic(&format!(" ({region})"));
        self.one([text.clone(), text], x.ty.clone())
    }

    fn combiner(&self, name: &str, dtype: DType) -> String {
        let scalars = [(); 2].map(|()| Type::new(dtype, &[]));
        let [_, generic] =
            self.nested(&scalars, |inner, pair| vec![inner.elementwise(name, &[&pair[0], &pair[1]])]);
        generic
    }

    /// The number of the replica that runs this, as an `i64`.
    pub(super) fn replica(&mut self) -> Ssa {
        let line = |text: String| [text.clone(), text];
        let ty = Type::new(DType::I64, &[]);
        let unsigned = self.one(line("\"stablehlo.replica_id\"() : () -> tensor<ui32>".into()), ty.clone());
        self.one(line(format!("\"stablehlo.convert\"({unsigned}) : (tensor<ui32>) -> tensor<i64>")), ty)
    }

    /// A `while` of `count` rounds, which `replicas` deal out. `body` is given the round and what is carried, and
    /// returns the latter anew.
    pub(super) fn repeat(
        &mut self,
        count: usize,
        replicas: usize,
        first: &[Ssa],
        body: impl FnOnce(&mut Self, &Ssa, &[Ssa]) -> Vec<Ssa>,
    ) -> Vec<Ssa> {
        let start = if replicas > 1 { self.replica() } else { self.index(0) };
        let [step, count] = [replicas, count].map(|n| self.index(n));
        let operands = Vec::from_iter([&start].into_iter().chain(first));
        let carried = Vec::from_iter(operands.iter().map(|operand| operand.ty.clone()));
        let condition = self.nested(&carried, |inner, state| vec![inner.compare("LT", &state[0], &count)]);
        let body = self.nested(&carried, |inner, state| {
            [vec![inner.elementwise("add", &[&state[0], &step])], body(inner, &state[0], &state[1..])]
                .concat()
        });
        let operation = Operation {
            name: "while",
            operands: &operands,
            properties: "",
            result: format!("({})", types(operands.iter().copied())),
        };
        let forms = [0, 1].map(|form| operation.generic(&format!(" ({}, {})", condition[form], body[form])));
        self.push(forms, &carried).split_off(1)
    }

    /// The first of `operands`, once all are there. XLA may not see through it to share work.
    pub(super) fn barrier(&mut self, operands: &[&Ssa]) -> Ssa {
        let results = types(operands.iter().copied());
        let operation = Operation {
            name: "optimization_barrier",
            operands,
            properties: "",
            result: format!("({results})"),
        };
        let usual = format!("stablehlo.optimization_barrier {} : {results}", join(operands, ", "));
        self.push([usual, operation.generic("")], &Vec::from_iter(operands.iter().map(|x| x.ty.clone())))
            .remove(0)
    }

    /// `x`, by a way that XLA's algebra does not see through. Unlike a barrier, it fuses with its neighbours.
    pub(super) fn opaque(&mut self, x: &Ssa) -> Ssa {
        let is_number = self.compare("EQ", x, x);
        let nan = self.splat(Number::Real(f64::NAN), &x.ty);
        self.select(&is_number, x, &nan)
    }

    pub(super) fn index(&mut self, n: usize) -> Ssa {
        self.splat(Number::Integer(n as i64), &Type::new(DType::I64, &[]))
    }

    /// A call through XLA's typed FFI. With `in_place`, the first result is the last operand's memory.
    pub(super) fn custom_call(
        &mut self,
        target: &str,
        operands: &[&Ssa],
        config: &[(&str, Vec<i64>)],
        in_place: bool,
        results: &[Type],
    ) -> Vec<Ssa> {
        let config = join(config.iter().map(|(name, values)| format!("{name} = {}", array(values))), ", ");
        let mut attributes = format!("api_version = 4 : i32, backend_config = {{{config}}}");
        if in_place {
            attributes += &format!(
                ", output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [{}], \
                 operand_index = {}, operand_tuple_indices = []>]",
                if results.len() == 1 { "" } else { "0" },
                operands.len() - 1
            );
        }
        let properties = &format!("call_target_name = \"{target}\", {attributes}");
        let rest = format!(" @{target}({}) {{{attributes}}}", join(operands, ", "));
        let types = join(results.iter().map(tensor_type), ", ");
        let result = if results.len() == 1 { types } else { format!("({types})") };
        self.push(Operation { name: "custom_call", operands, properties, result }.forms(&rest), results)
    }

    /// `types` has those of the operands, and then those of the results.
    pub(super) fn routine(
        &mut self,
        (routine, blocks): (Routine, Option<&Shapes>),
        operands: &[Ssa],
        types: &[Type],
        location: &Location,
    ) -> Vec<Ssa> {
        let operands = Vec::from_iter(operands.iter().zip(types).map(|(x, ty)| self.reshape(x, &ty.shape)));
        let (target, mut config) =
            (super::routine_target(routine.name()), vec![("routine", routine.encode())]);
        config.extend(blocks.map(|shapes| {
            ("shapes", shapes.iter().flatten().flatten().map(|extent| *extent as i64).collect())
        }));
        if self.names_statements {
            let characters = Vec::from_iter(location.statement().chars().map(|character| character as i64));
            config.extend((!characters.is_empty()).then_some(("statement", characters)));
        }
        self.custom_call(&target, &Vec::from_iter(&operands), &config, false, &types[operands.len()..])
    }
}
