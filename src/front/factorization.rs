//! Factorizations: the argument becomes a matrix, and each result a tensor again.

use tensorhlo_grammar::{Diagnostic, Factorization, Method, Part, Statement, Target};
use tensorhlo_linalg::Routine;

use super::factors::Sectors;
use super::statement::{Binding, Result, Scope};
use crate::ir::{Builder, Factor, Function, Matrix, Value};
use crate::role::Role;
use crate::symmetry::{Sector, Trivial};
use crate::truncation::Outline;
use crate::types::{DType, Dims, Number, Type, join};

impl<'a> Scope<'a> {
    /// Defines the targets, unless the values are needed first.
    pub fn factorization(&mut self, factorization: &'a Factorization, outline: &Outline) -> Result<()> {
        let Factorization { method, arguments, rows, targets, .. } = factorization;
        if let Some(symmetry) = arguments.iter().find_map(|argument| self.symmetry_of(&argument.value)) {
            return self.symmetric_factorization(symmetry, factorization, outline);
        }
        let arguments =
            arguments.iter().map(|argument| self.argument(argument)).collect::<Result<Vec<_>>>()?;
        let dtype = arguments.iter().map(|x| self.builder.ty(x.value).dtype).fold(DType::F32, DType::promote);
        let shapes = Vec::from_iter(arguments.iter().map(|x| x.shape(&self.builder)));
        let ((rows, columns), others) = (shapes[0].split_at(*rows), shapes[shapes.len() - 1].split_at(*rows));
        check_shapes(factorization, [rows, columns, others.0])?;
        if let (Role::Diagonal, Method::Inverse | Method::Expm | Method::Sqrtm) = (&arguments[0].role, method)
        {
            let vector = self.builder.convert(arguments[0].value, dtype);
            let value = of_diagonal(&mut self.builder, *method, vector);
            self.define(&targets[0].name.text, value, Role::Diagonal);
            return Ok(());
        }
        let mut matrices = Vec::new();
        for (argument, shape) in arguments.iter().zip(&shapes) {
            Type::new(dtype, shape)
                .check_size()
                .map_err(|fault| Diagnostic::new(fault.to_string()).at(&factorization.span))?;
            let mut value = self.builder.convert(argument.value, dtype);
            if argument.role == Role::Diagonal {
                value = self.builder.diagonal_matrix(value);
            }
            let value = self.builder.reshape(
                value,
                &[&shape[..rows.len()], &shape[rows.len()..]].map(|side| side.iter().product()),
            );
            matrices.push(Matrix::dense(&self.builder, value));
        }
        let sectors = Sectors { symmetry: Trivial.into(), list: &[Sector::UNIT] };
        let Some(parts) = self.parts(factorization, &matrices, &sectors, outline)? else { return Ok(()) };
        for Target { name, part, places, .. } in targets {
            let value =
                parts.iter().find(|(own, _)| own == part).expect("the grammar knows the parts").1.value;
            let own = self.builder.ty(value).shape.clone();
            let shape = match part {
                Part::Left => [rows, &own[1..]].concat(),
                Part::Right => [&own[..1], columns].concat(),
                Part::Whole if *method == Method::Solve => [columns, others.1].concat(),
                Part::Whole => [rows, columns].concat(),
                Part::Values if own.len() < places.len() => {
                    self.define(&name.text, value, Role::Diagonal);
                    continue;
                }
                Part::Values | Part::Error => own.to_vec(),
            };
            let value = self.builder.reshape(value, &shape);
            let value =
                self.builder.sum(vec![Factor { value, labels: places[..].into(), conj: false }.into()]);
            self.define(&name.text, value, Role::Dense);
        }
        Ok(())
    }

    /// Its axes are the rows, and then the columns.
    fn argument(&mut self, argument: &'a Statement) -> Result<Binding> {
        let mut binding = self.right_side(argument, None)?;
        if binding.role != Role::Diagonal {
            let labels = argument.value.open.iter().map(|label| label.id).collect();
            let open = Dims::from_iter(
                argument.indices.iter().flat_map(|indices| &indices.labels).map(|label| label.id),
            );
            binding.value =
                self.builder.add(vec![Factor { value: binding.value, labels, conj: false }.into()], &open);
        }
        Ok(binding)
    }
}

/// The extents of the rows, of the columns, and of the rows of the last argument.
fn check_shapes(factorization: &Factorization, [rows, columns, other_rows]: [&[usize]; 3]) -> Result<()> {
    let (method, size) = (factorization.method, |side: &[usize]| crate::types::volume(side.iter().copied()));
    // Fused labels may stand against one, except where the result swaps the sides.
    let may_differ =
        method == Method::Solve || method != Method::Inverse && rows.len().min(columns.len()) == 1;
    let is_square = rows == columns || may_differ && size(rows) == size(columns);
    let (what, sides) = match method {
        _ if rows != other_rows => ("the same rows in both arguments", [rows, other_rows]),
        _ if !is_square && (method.is_square() || method == Method::Solve) => {
            ("rows and columns of the same sizes", [rows, columns])
        }
        _ => return Ok(()),
    };
    let [a, b] = sides.map(|side| join(side, ","));
    Err(Diagnostic::new(format!("`{}` needs {what}, but they are [{a}] and [{b}]", method.name()))
        .at(&factorization.arguments[0].value.span))
}

pub(super) fn of_diagonal(builder: &mut Builder, method: Method, vector: Value) -> Value {
    let ones = builder.filled_like(Number::ONE, vector);
    let result = match method {
        Method::Inverse => builder.map(Function::Divide, &[ones, vector]),
        Method::Expm => builder.map(Function::Exp, &[vector]),
        _ => builder.map(Function::Sqrt, &[vector]),
    };
    builder.routine_on(Routine::Finite, &[vector, result])
}
