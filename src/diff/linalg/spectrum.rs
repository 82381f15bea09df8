//! Functions of a spectrum. Each is a vector that stands for a diagonal matrix, and has that matrix's tangent.

use tensorhlo_linalg::{Check, Kind, Routine, Step};

use super::{Spectral, product, signed_sum};
use crate::diff::jvp::{Jvp, map};
use crate::ir::{Builder, Factor, Function, Linalg, Mark, Node, Op, Scale, Term, Value};
use crate::types::{DType, Dims, Number};

/// The diagonal matrix of `vector`, whose tangent is not just the diagonal.
pub(super) fn operator(builder: &mut Builder, vector: Value, dtype: DType) -> Value {
    let vector = builder.convert(vector, dtype);
    let matrix = builder.diagonal_matrix(vector);
    builder.marked(Mark::Operator, vec![matrix, vector])
}

/// `None` if there is no rule, and else the tangent, which is `None` if it is zero.
type Ruled = Option<Option<Value>>;

impl Jvp<'_> {
    /// The tangent of a node, if it reads a spectrum in a way that its blocks can follow.
    pub(in crate::diff) fn spectral(&mut self, value: Value, node: &Node) -> Ruled {
        if self.spectra.values.is_empty() || crate::ir::scalar(node.ty.dtype).is_none() {
            return None;
        }
        let operands = node.op.operands();
        if let Some(tangent) = self.scaling(value, node) {
            return Some(tangent);
        }
        let family = operands.iter().find_map(|operand| self.spectra.values.get(operand))?.family;
        let dtype = node.ty.dtype.raise(self.matrix_type(family).kind());
        let block = match &node.op {
            Op::Marked(Mark::Operator, _) => return Some(self.block_as(operands[1], dtype)),
            // A real block is symmetric, so it does not matter which way round the matrix is used.
            Op::Embed(operand, labels) if labels[..] == [0, 0] && !self.matrix_type(family).is_complex() => {
                return Some(self.block_as(*operand, dtype));
            }
            Op::Marked(Mark::Stop | Mark::Check, _) => None,
            Op::Marked(Mark::Enter(_) | Mark::Leave(_) | Mark::After, _)
                if self.spectra.values.contains_key(&operands[0]) =>
            {
                self.block(operands[0])
            }
            Op::Linalg(Linalg { routine: Routine::Finite, .. }) => self.block(operands[1]),
            Op::Convert(operand) if node.ty.dtype.kind() < self.builder().ty(*operand).dtype.kind() => {
                let conj = Factor { conj: true, ..Factor::plain(*operand, 1) };
                let block = self.conjugated(&conj, family, dtype.promote(DType::C64))?;
                let hermitian = block.map(|block| self.builder().symmetrized(block, 1.0));
                hermitian.map(|block| self.builder().convert(block, dtype))
            }
            Op::Convert(operand) => self.block_as(*operand, dtype),
            Op::Add(terms) => self.sum_of_blocks(terms, family, dtype)?,
            Op::Trace(factor) => self.conjugated(factor, family, dtype)?,
            Op::Contract([x, y]) if x.labels[..] == [0] && y.labels[..] == [0] => {
                let [dx, dy] = [self.conjugated(x, family, dtype)?, self.conjugated(y, family, dtype)?];
                let [x, y] = [x, y].map(|factor| Some(self.operator_of(factor, dtype)));
                let b = self.builder();
                let parts = [(1, product(b, dx, y)), (1, product(b, x, dy))];
                signed_sum(b, &parts)
            }
            Op::Map(function, _) => self.function_of_blocks(value, *function, &operands, family, dtype)?,
            _ => return None,
        };
        if node.ty.rank() == 1 {
            return Some(self.define_spectral(value, family, block));
        }
        let b = self.builder();
        let trace = block
            .map(|value| b.reduce(Factor { value, labels: Dims::from_elem(0, 2), conj: false }, &[]).value);
        Some(trace.map(|trace| b.convert(trace, node.ty.dtype)))
    }

    /// Enters `value` as a function of a spectrum, and returns its tangent as a plain vector.
    pub(super) fn define_spectral(
        &mut self,
        value: Value,
        family: usize,
        block: Option<Value>,
    ) -> Option<Value> {
        let dtype = self.builder().ty(value).dtype;
        let diagonal = block.map(|block| self.builder().diagonal(block));
        let diagonal = diagonal.map(|diagonal| self.builder().convert(diagonal, dtype));
        // One value alone has no block.
        if self.spectra.families[family].decomposed.kept < 2 {
            return diagonal;
        }
        self.spectra.values.insert(value, Spectral { family, block });
        Some(self.guarded(family, Check::Even, diagonal?))
    }

    /// For a node without a rule here: its operands' tangents that lose their blocks where those might matter,
    /// each with a guard against equal values.
    pub(in crate::diff) fn losing_blocks(&mut self, node: &Node) -> Vec<(Value, Value)> {
        let operands = node.op.operands();
        let mut guarded = Vec::new();
        for operand in operands.iter().filter(|_| {
            !matches!(
                node.op,
                Op::Linalg(Linalg { routine: Routine::Slope { .. } | Routine::Divided { .. }, .. })
            )
        }) {
            let (Some(&Spectral { family, .. }), Some(tangent)) =
                (self.spectra.values.get(operand), self.tangent(*operand))
            else {
                continue;
            };
            let (vectors, builder) = (&self.spectra.families[family].vectors, &self.recording.builder);
            let meets = |vector: &Value| {
                builder.ancestors(operands.iter().copied(), |value| value <= *vector).contains(vector)
            };
            // A single number cannot be matched to the vectors later on.
            if !vectors.is_empty() && (node.ty.len() > 1 || vectors.iter().any(meets)) {
                guarded.push((*operand, self.guarded(family, Check::Distinct, tangent)));
            }
        }
        guarded
    }

    /// The tangent of the diagonal matrix of `vector`.
    pub(super) fn block(&mut self, vector: Value) -> Option<Value> {
        match self.spectra.values.get(&vector) {
            Some(spectral) => spectral.block,
            None => self.tangent(vector).map(|tangent| self.builder().diagonal_matrix(tangent)),
        }
    }

    /// `x` and its tangent; for a function of a spectrum, its diagonal matrix and the block.
    pub(in crate::diff) fn with_blocks(&mut self, x: Value) -> Option<(Value, Value)> {
        if self.spectra.values.contains_key(&x) {
            let block = self.block(x)?;
            let b = self.builder();
            return Some((operator(b, x, b.ty(block).dtype), block));
        }
        Some((x, self.tangent(x)?))
    }

    pub(super) fn block_as(&mut self, vector: Value, dtype: DType) -> Option<Value> {
        self.block(vector).map(|block| self.builder().convert(block, dtype))
    }

    fn matrix_type(&self, family: usize) -> DType {
        self.recording.builder.ty(self.spectra.families[family].decomposed.matrix).dtype
    }

    fn guarded(&mut self, family: usize, check: Check, vector: Value) -> Value {
        let decomposed = self.spectra.families[family].decomposed;
        let steps = self.steps(decomposed);
        let b = self.builder();
        let row = b.reshape(vector, &[1, decomposed.kept]);
        let row = steps.slope(b, Step::Guard(check), row);
        b.reshape(row, &[decomposed.kept])
    }

    /// The block of a factor that is a function of this family's spectrum, or the same everywhere.
    fn conjugated(&mut self, factor: &Factor, family: usize, dtype: DType) -> Ruled {
        let fits = match self.spectra.values.get(&factor.value) {
            // The conjugate is a function of the matrix only if the vectors are orthonormal.
            Some(own) => {
                own.family == family
                    && !(factor.conj && self.spectra.families[family].decomposed.setting.kind == Kind::Eig)
            }
            None => is_uniform(&self.recording.builder, factor.value),
        };
        let block = fits.then(|| self.block_as(factor.value, dtype))?;
        Some(block.map(|block| if factor.conj { self.builder().adjoint(block) } else { block }))
    }

    fn operator_of(&mut self, factor: &Factor, dtype: DType) -> Value {
        let vector =
            self.builder().sum(vec![Factor { labels: Dims::from_elem(0, 1), ..factor.clone() }.into()]);
        operator(self.builder(), vector, dtype)
    }

    fn sum_of_blocks(&mut self, terms: &[Term], family: usize, dtype: DType) -> Ruled {
        let mut parts = Vec::new();
        for Term { coefficient, scale, factor } in terms {
            let block = self.conjugated(factor, family, dtype)?;
            let moved = scale
                .and_then(|scale| self.tangent(scale.value))
                .map(|moved| (self.operator_of(factor, dtype), Some(moved)));
            for (matrix, scale) in
                block.map(|block| (block, scale.map(|scale| scale.value))).into_iter().chain(moved)
            {
                let scale = scale
                    .map(|scale| Scale { value: self.builder().convert(scale, dtype), strong_zero: false });
                parts.push(Term { coefficient: *coefficient, scale, factor: Factor::plain(matrix, 2) });
            }
        }
        Some((!parts.is_empty()).then(|| self.builder().sum(parts)))
    }

    fn function_of_blocks(
        &mut self,
        result: Value,
        function: Function,
        operands: &[Value],
        family: usize,
        dtype: DType,
    ) -> Ruled {
        let [x, y] = [operands[0], operands[operands.len() - 1]];
        let is_analytic = !self.builder().ty(x).dtype.is_complex()
            || !matches!(function, Function::Abs | Function::Sign | Function::Imag);
        if !is_analytic || function == Function::Power && !is_uniform(self.builder(), y) {
            return None;
        }
        let [dx, dy] = [
            self.conjugated(&Factor::plain(x, 1), family, dtype)?,
            self.conjugated(&Factor::plain(y, 1), family, dtype)?,
        ];
        let b = self.builder();
        let ones = b.filled_like(Number::ONE, x);
        if function == Function::Divide {
            let reciprocal = b.map(Function::Divide, &[ones, y]);
            let [quotient, reciprocal] = [result, reciprocal].map(|vector| Some(operator(b, vector, dtype)));
            let through_y = product(b, quotient, dy);
            let numerator = signed_sum(b, &[(1, dx), (-1, through_y)]);
            return Some(product(b, numerator, reciprocal));
        }
        let through_x = dx.and_then(|dx| self.matrix_slope(function, [x, y], dx));
        let growth = dx.filter(|_| function == Function::Abs).and_then(|dx| {
            let diagonal = self.builder().diagonal(dx);
            let growth = self.growth_from_zero(result, diagonal)?;
            let growth = self.builder().convert(growth, dtype);
            Some(self.builder().diagonal_matrix(growth))
        });
        let b = self.builder();
        let slope = (function == Function::Power)
            .then(|| map(b, function, [x, y], result, [None, Some(ones)]))
            .flatten();
        let slope = slope.map(|slope| operator(b, slope, dtype));
        let through_y = product(b, slope, dy);
        Some(signed_sum(b, &[(1, through_x), (1, through_y), (1, growth)]))
    }
}

/// True for a vector that is one number, repeated.
pub(super) fn is_uniform(builder: &Builder, value: Value) -> bool {
    let Node { op, ty } = builder.node(value);
    let is_alike = |operand: &Value| builder.ty(*operand).rank() == 0 || is_uniform(builder, *operand);
    ty.rank() == 1
        && matches!(
            op,
            Op::Constant(_)
                | Op::Embed(..)
                | Op::Convert(_)
                | Op::Add(_)
                | Op::Contract(_)
                | Op::Map(..)
                | Op::Marked(Mark::Stop, _)
        )
        && op.operands().iter().all(is_alike)
}
