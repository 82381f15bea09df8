//! The StableHLO operations that the lowerings use: their result types and how they are spelled.

use std::fmt::Display;

use super::module::{Module, Operation, Ssa, mask_type, tensor_type};
use crate::types::{DType, Number, Type, join};

/// Axes of the left and of the right operand that belong together.
pub(super) type Paired = [Vec<usize>; 2];

impl Module {
    /// An operation whose usual form is `name operands, details : signature`.
    fn op(
        &mut self,
        name: &'static str,
        operands: &[&Ssa],
        details: &str,
        properties: &str,
        ty: Type,
    ) -> Ssa {
        let mut operation = operation(name, operands, properties, &ty);
        operation.usual = Some(format!(" {}{details} : {}", join(operands, ", "), operation.signature()));
        self.push(operation, ty)
    }

    /// An operation whose usual form names the result's type only.
    fn short_op(
        &mut self,
        name: &'static str,
        operands: &[&Ssa],
        usual: &str,
        properties: &str,
        ty: Type,
    ) -> Ssa {
        let mut operation = operation(name, operands, properties, &ty);
        operation.usual = Some(format!(" {usual} : {}", operation.result));
        self.push(operation, ty)
    }

    /// `add`, `negate` and the like, whose operands have the result's type.
    pub(super) fn elementwise(&mut self, name: &'static str, operands: &[&Ssa]) -> Ssa {
        self.short_op(name, operands, &join(operands, ", "), "", operands[0].ty.clone())
    }

    /// `convert`, `real` and the like, which change the element type.
    pub(super) fn retype(&mut self, name: &'static str, operands: &[&Ssa], dtype: DType) -> Ssa {
        self.op(name, operands, "", "", Type::new(dtype, &operands[0].ty.shape))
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

    pub(super) fn equal(&mut self, x: &Ssa, y: &Ssa) -> Ssa {
        let mut operation = operation(
            "compare",
            &[x, y],
            "comparison_direction = #stablehlo<comparison_direction EQ>",
            &x.ty,
        );
        operation.result = mask_type(&x.ty.shape);
        operation.usual = Some(format!(" EQ, {x}, {y} : {}", operation.signature()));
        self.push(operation, x.ty.clone())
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
        self.push(operation("gather", &[x, indices], &properties, &ty), ty)
    }

    pub(super) fn reduce_sum(&mut self, x: &Ssa, axes: &[usize]) -> Ssa {
        let zero = self.splat(Number::ZERO, &Type::new(x.ty.dtype, &[]));
        let kept = (0..x.ty.rank()).filter(|axis| !axes.contains(axis));
        let ty = Type { dtype: x.ty.dtype, shape: kept.map(|axis| x.ty.shape[axis]).collect() };
        let mut operation = operation("reduce", &[x, &zero], &format!("dimensions = {}", array(axes)), &ty);
        let (scalar, signature) = (zero.mlir_type(), operation.signature());
        operation.generic += &format!(
            " ({{\n    ^bb0(%a: {scalar}, %b: {scalar}):\n      \
             %sum = \"stablehlo.add\"(%a, %b) : ({scalar}, {scalar}) -> {scalar}\n      \
             \"stablehlo.return\"(%sum) : ({scalar}) -> ()\n    }})"
        );
        operation.usual = Some(format!(
            "({x} init: {zero}) applies stablehlo.add across dimensions = {axes:?} : {signature}"
        ));
        self.push(operation, ty)
    }

    /// A call through XLA's typed FFI. With `in_place`, the result is the last operand's memory.
    pub(super) fn custom_call(
        &mut self,
        target: &str,
        operands: &[&Ssa],
        config: &[(&str, Vec<i64>)],
        in_place: bool,
        ty: Type,
    ) -> Ssa {
        let config = join(config.iter().map(|(name, values)| format!("{name} = {}", array(values))), ", ");
        let mut attributes = format!("api_version = 4 : i32, backend_config = {{{config}}}");
        if in_place {
            attributes += &format!(
                ", output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [], \
                 operand_index = {}, operand_tuple_indices = []>]",
                operands.len() - 1
            );
        }
        let properties = format!("call_target_name = \"{target}\", {attributes}");
        let mut operation = operation("custom_call", operands, &properties, &ty);
        operation.usual = Some(format!(
            " @{target}({}) {{{attributes}}} : {}",
            join(operands, ", "),
            operation.signature()
        ));
        self.push(operation, ty)
    }
}

fn operation(name: &'static str, operands: &[&Ssa], properties: &str, ty: &Type) -> Operation {
    let generic = if properties.is_empty() { String::new() } else { format!(" <{{{properties}}}>") };
    let operands = operands.iter().copied().cloned().collect();
    Operation { name, operands, result: tensor_type(ty), usual: None, generic }
}

fn array(values: impl IntoIterator<Item = impl Display>) -> String {
    let values = join(values, ", ");
    if values.is_empty() { "array<i64>".into() } else { format!("array<i64: {values}>") }
}

fn literal(number: Number, dtype: DType) -> String {
    match dtype.round(number) {
        Number::Integer(n) => n.to_string(),
        Number::Real(x) => float(x, dtype),
        Number::Complex(z) => format!("({}, {})", float(z.re, dtype.real()), float(z.im, dtype.real())),
    }
}

/// MLIR wants a decimal point in every float, and has no word for infinity or NaN.
fn float(x: f64, dtype: DType) -> String {
    let text = Number::Real(x).show(dtype, None);
    match dtype {
        _ if text.contains('.') => text,
        _ if x.is_finite() => text.replace('e', ".0e"),
        DType::F64 => format!("{:#018X}", x.to_bits()),
        DType::F32 => format!("{:#010X}", (x as f32).to_bits()),
        DType::F16 => format!("{:#06X}", half::f16::from_f64(x).to_bits()),
        _ => format!("{:#06X}", half::bf16::from_f64(x).to_bits()),
    }
}
