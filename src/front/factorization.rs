//! Factorizations: the argument becomes a matrix, and each result a tensor again.

use std::ops::Range;

use tensorhlo_grammar::{Diagnostic, Factorization, Method, Part, Statement, Target};
use tensorhlo_linalg::{Kind as Family, Order, Routine, Setting};

use super::statement::{Binding, Result, Scope};
use crate::ir::{Builder, Decomposed, Factor, Function, Linalg, Op, Piece, Side, Value};
use crate::linalg::Outline;
use crate::types::{DType, Dims, Kind, Number, Role, Type, join};

/// A result, before it has the labels of its target. `None` if the program must first run up to here.
type Parts = Option<Vec<(Part, Value)>>;

impl<'a> Scope<'a> {
    /// Defines the targets, unless the values are needed first.
    pub fn factorization(&mut self, factorization: &'a Factorization, outline: Outline) -> Result<()> {
        let Factorization { method, arguments, rows, targets, .. } = factorization;
        let arguments =
            arguments.iter().map(|argument| self.argument(argument)).collect::<Result<Vec<_>>>()?;
        let dtype = arguments.iter().map(|x| self.builder.ty(x.value).dtype).fold(DType::F32, DType::promote);
        let shapes = Vec::from_iter(arguments.iter().map(|x| x.shape(&self.builder)));
        let ((rows, columns), others) = (shapes[0].split_at(*rows), shapes[shapes.len() - 1].split_at(*rows));
        check_shapes(factorization, [rows, columns, others.0])?;
        if let (Role::Diagonal, Method::Inverse | Method::Expm | Method::Sqrtm) = (arguments[0].role, method)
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
            matrices.push(self.builder.reshape(
                value,
                &[&shape[..rows.len()], &shape[rows.len()..]].map(|side| side.iter().product()),
            ));
        }
        let Some(parts) = self.parts(factorization, &matrices, outline)? else { return Ok(()) };
        for Target { name, part, places } in targets {
            let value = parts.iter().find(|(own, _)| own == part).expect("the grammar knows the parts").1;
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

    fn parts(
        &mut self,
        factorization: &Factorization,
        matrices: &[Value],
        outline: Outline,
    ) -> Result<Parts> {
        use Method::*;
        let (method, a, b) = (factorization.method, matrices[0], &mut self.builder);
        let whole = |value| Ok(Some(vec![(Part::Whole, value)]));
        let family = match method {
            Inverse => return whole(b.inverse(a, false)),
            Solve => return whole(b.routine_on(Routine::Solve { of_qr: false }, matrices)),
            Expm => return whole(b.routine_on(Routine::Exp, matrices)),
            Sqrtm => return whole(b.routine_on(Routine::Sqrt, matrices)),
            Qr | QrFull => {
                return Ok(Some(
                    [Part::Left, Part::Right].into_iter().zip(qr(b, a, method == QrFull)).collect(),
                ));
            }
            Lq | LqFull => {
                let adjoint = b.adjoint(a);
                let factors = qr(b, adjoint, method == LqFull).map(|factor| b.adjoint(factor));
                return Ok(Some([Part::Right, Part::Left].into_iter().zip(factors).collect()));
            }
            LeftNull | RightNull => return self.null_space(factorization, a, outline),
            Eigh | EighVals => Family::Eigh,
            Eig | EigVals => Family::Eig,
            Svd | SvdFull | SvdVals | Polar | RightPolar => Family::Svd,
        };
        let Some(decomposed) = self.decompose(factorization, family, a, outline)? else { return Ok(None) };
        let b = &mut self.builder;
        let [u, s, v] = decomposed.factors(b);
        let [left, values, right] = match method {
            SvdFull => {
                let (adjoint, shape) =
                    (b.adjoint(v), [Side::Rows, Side::Columns].map(|side| b.extent(a, side)));
                let (matrix, adjoint) = (b.diagonal_matrix(s), completed(b, adjoint));
                [
                    completed(b, u),
                    if shape[0] == shape[1] { s } else { b.padded(matrix, shape) },
                    b.adjoint(adjoint),
                ]
            }
            Polar => {
                let (adjoint, scaled) = (b.adjoint(v), b.scale(v, Side::Rows, s));
                [b.matmul(u, v), s, b.matmul(adjoint, scaled)]
            }
            RightPolar => {
                let (scaled, adjoint) = (b.scale(u, Side::Columns, s), b.adjoint(u));
                [b.matmul(scaled, adjoint), s, b.matmul(u, v)]
            }
            _ => [u, s, v],
        };
        let error = decomposed.piece(b, Piece::Error);
        Ok(Some(vec![(Part::Left, left), (Part::Values, values), (Part::Right, right), (Part::Error, error)]))
    }

    /// The complement of the range, which a QR gives unless there is a tolerance.
    fn null_space(&mut self, factorization: &Factorization, a: Value, outline: Outline) -> Result<Parts> {
        let is_left = factorization.method == Method::LeftNull;
        let a = if is_left { a } else { self.builder.adjoint(a) };
        let range = if outline.is_fixed {
            qr(&mut self.builder, a, false)[0]
        } else {
            let Some(decomposed) = self.decompose(factorization, Family::Svd, a, outline)? else {
                return Ok(None);
            };
            decomposed.piece(&mut self.builder, Piece::Left)
        };
        let null = complement(&mut self.builder, range);
        Ok(Some(vec![if is_left { (Part::Left, null) } else { (Part::Right, self.builder.adjoint(null)) }]))
    }

    fn decompose(
        &mut self,
        factorization: &Factorization,
        kind: Family,
        a: Value,
        outline: Outline,
    ) -> Result<Option<Decomposed>> {
        let Type { dtype, shape } = self.builder.ty(a).clone();
        let (size, is_eig) = (shape[0].min(shape[1]), kind == Family::Eig);
        let dtype = if is_eig { dtype.raise(Kind::Complex) } else { dtype };
        let order =
            outline.order.unwrap_or(if kind == Family::Eigh { Order::Lowest } else { Order::Largest });
        let routine = Routine::Decompose { kind, order, lifts: false, checks: !self.options.hermitian_part };
        let mut more = vec![Type::new(dtype, &[shape[0], size])];
        more.extend((kind == Family::Svd).then(|| Type::new(dtype, &[size, shape[1]])));
        let values = Type::new(if is_eig { dtype } else { dtype.real() }, &[size]);
        let s = self.builder.push(Op::Linalg(Linalg { routine, operands: vec![a], more }), values);
        let (mut whole, most) = (self.builder.results(s), outline.most.min(size));
        let (matrix, sides) = (self.builder.convert(a, dtype), [Side::Columns, Side::Columns, Side::Rows]);
        let mut kept = most;
        if !outline.is_fixed {
            // Without a derivative, the vectors that cannot be kept are never computed.
            if !self.stages.are_differentiable() && kind == Family::Svd {
                let has_vectors = factorization.method != Method::SvdVals;
                (1..3).for_each(|k| {
                    whole[k] = self.builder.part(whole[k], sides[k], 0..if has_vectors { most } else { 0 })
                });
            }
            let needed = Vec::from_iter(
                whole[1..].iter().copied().chain(self.stages.are_differentiable().then_some(matrix)),
            );
            let Some(flags) = self.cut(factorization, s, &needed)? else { return Ok(None) };
            let runs = runs(flags);
            kept = flags.iter().filter(|flag| **flag).count();
            whole.iter_mut().zip(sides).for_each(|(factor, side)| {
                *factor = reordered(&mut self.builder, *factor, side, &runs, kept)
            });
        }
        let v = match kind {
            Family::Svd => whole[2],
            Family::Eigh => self.builder.adjoint(whole[1]),
            Family::Eig => self.builder.duals(matrix, whole[1], whole[0], kept),
        };
        let by_magnitude = outline.order == Some(Order::Largest);
        let setting = Setting { kind, broadening: outline.broadening.to_bits(), by_magnitude };
        Ok(Some(Decomposed { matrix, whole: [whole[1], whole[0], v], kept, setting }))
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

fn of_diagonal(builder: &mut Builder, method: Method, vector: Value) -> Value {
    let ones = builder.filled_like(Number::ONE, vector);
    let result = match method {
        Method::Inverse => builder.map(Function::Divide, &[ones, vector]),
        Method::Expm => builder.map(Function::Exp, &[vector]),
        _ => builder.map(Function::Sqrt, &[vector]),
    };
    builder.routine_on(Routine::Finite, &[vector, result])
}

fn qr(builder: &mut Builder, a: Value, is_full: bool) -> [Value; 2] {
    let Type { dtype, shape } = builder.ty(a).clone();
    let size = shape[0].min(shape[1]);
    let linalg =
        Linalg { routine: Routine::Qr, operands: vec![a], more: vec![Type::new(dtype, &[size, shape[1]])] };
    let q = builder.push(Op::Linalg(linalg), Type::new(dtype, &[shape[0], size]));
    let r = builder.results(q)[1];
    if is_full { [completed(builder, q), builder.padded(r, [shape[0], shape[1]])] } else { [q, r] }
}

fn complement(builder: &mut Builder, columns: Value) -> Value {
    let Type { dtype, shape } = builder.ty(columns).clone();
    builder.routine(Routine::Complement, &[columns], Type::new(dtype, &[shape[0], shape[0] - shape[1]]))
}

fn completed(builder: &mut Builder, columns: Value) -> Value {
    let rest = complement(builder, columns);
    builder.join(&[columns, rest], Side::Columns)
}

/// The ranges that are kept, and then those that are not.
fn runs(kept: &[bool]) -> Vec<Range<usize>> {
    let mut order = Vec::from_iter(0..kept.len());
    order.sort_by_key(|i| !kept[*i]);
    order.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len()).collect()
}

/// The `runs` of `factor`, as far as it has them. A factor that has no vectors is not used, and gets zeros.
fn reordered(builder: &mut Builder, factor: Value, side: Side, runs: &[Range<usize>], kept: usize) -> Value {
    let extent = builder.extent(factor, side);
    if extent < kept {
        let mut ty = builder.ty(factor).clone();
        ty.shape[2 - side as usize] = kept;
        return builder.constant(Number::ZERO, ty);
    }
    let parts = Vec::from_iter(
        runs.iter().map(|run| builder.part(factor, side, run.start.min(extent)..run.end.min(extent))),
    );
    if parts.is_empty() { factor } else { builder.join(&parts, side) }
}
