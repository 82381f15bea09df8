//! Takes the factorizations of block-diagonal matrices apart, so that the derivatives of dense ones apply to each block.

use foldhash::HashMap;
use tensorhlo_linalg::Routine;

use super::decomposed::{Portion, norm};
use super::ragged::starts;
use super::{Builder, Decomposed, Linalg, Mark, Node, Op, Piece, Side, Value};
use crate::types::{Dims, Number, Type};

/// Through how many operations a block of a vector is followed back.
const DEEPEST: usize = 256;

/// What one pass over a program remembers.
#[derive(Default)]
pub(super) struct Unravel {
    /// For the first result of each routine that was taken apart, the others.
    more: HashMap<Value, Vec<Value>>,
    /// By the whole, the start and the length.
    parts: HashMap<(Value, usize, usize), Value>,
}

impl Unravel {
    /// The value of `op`, if that is one that has to be taken apart.
    pub fn node(&mut self, b: &mut Builder, op: &Op, ty: &Type) -> Option<Value> {
        match op {
            _ if ty.is_empty() && !matches!(op, Op::Linalg(_) | Op::Result(..)) => None,
            // These have no derivative; the pieces that are cut from them have.
            Op::Linalg(Linalg { routine: Routine::Decompose { .. } | Routine::Duals, .. }) => None,
            Op::Linalg(linalg) => Some(self.routine(b, linalg, linalg.blocks.as_ref()?, ty)),
            Op::Result(source, k) => Some(self.more.get(source)?[*k]),
            Op::Marked(Mark::Pieces { piece, setting, portions }, operands) => {
                let shapes = |shape: &dyn Fn(&Portion) -> Dims| Vec::from_iter(portions.iter().map(shape));
                let [matrices, u, s, v] = [0, 1, 2, 3]
                    .map(|i| self.blocks(b, operands[1 + i], &shapes(&|portion| portion.shapes[i].clone())));
                let mut pieces = Vec::new();
                for (k, portion) in portions.iter().enumerate() {
                    let decomposed = Decomposed {
                        matrix: matrices[k],
                        whole: [u[k], s[k], v[k]],
                        kept: portion.kept,
                        setting: *setting,
                    };
                    if *piece != Piece::Error && portion.kept > 0 {
                        pieces.push(decomposed.piece(b, *piece));
                    } else if *piece == Piece::Error && portion.kept < portion.shapes[2][0] {
                        let error = decomposed.piece(b, *piece);
                        pieces
                            .push(b.combine(&[(Number::Real(f64::from_bits(portion.weight).sqrt()), error)]));
                    }
                }
                let all = joined(b, &pieces, ty);
                Some(if *piece == Piece::Error { norm(b, all, true) } else { all })
            }
            Op::Marked(Mark::Operators(sizes), operands) => {
                let vectors = self.blocks(
                    b,
                    operands[1],
                    &Vec::from_iter(sizes.iter().map(|size| Dims::from_elem(*size, 1))),
                );
                let operator = |vector: Value| {
                    let matrix = b.diagonal_matrix(vector);
                    if ty.dtype.is_complex() {
                        b.marked(Mark::Operator, vec![matrix, vector])
                    } else {
                        matrix
                    }
                };
                let matrices = Vec::from_iter(vectors.into_iter().map(operator));
                Some(joined(b, &matrices, ty))
            }
            _ => None,
        }
    }

    fn routine(&mut self, b: &mut Builder, linalg: &Linalg, shapes: &[Vec<[usize; 2]>], ty: &Type) -> Value {
        let (types, count) = ([std::slice::from_ref(ty), &linalg.more].concat(), linalg.operands.len());
        let blocks = |(operand, shapes): (&Value, &Vec<[usize; 2]>)| {
            self.blocks(b, *operand, &Vec::from_iter(shapes.iter().map(|shape| shape[..].into())))
        };
        let (operands, mut results) =
            (Vec::from_iter(linalg.operands.iter().zip(shapes).map(blocks)), vec![Vec::new(); types.len()]);
        for k in 0..shapes[0].len() {
            let mut own = Vec::from_iter(
                types.iter().zip(&shapes[count..]).map(|(ty, shapes)| Type::new(ty.dtype, &shapes[k])),
            );
            let (more, operands) = (own.split_off(1), operands.iter().map(|blocks| blocks[k]).collect());
            let first = b.push(
                Op::Linalg(Linalg { routine: linalg.routine, operands, more, blocks: None }),
                own.remove(0),
            );
            results.iter_mut().zip(b.results(first)).for_each(|(all, result)| all.push(result));
        }
        let mut results =
            Vec::from_iter(results.iter().zip(&types).map(|(blocks, ty)| joined(b, blocks, ty)));
        self.more.insert(results[0], results.split_off(1));
        results[0]
    }

    fn blocks(&mut self, b: &mut Builder, flat: Value, shapes: &[Dims]) -> Vec<Value> {
        let block = |(shape, start): (&Dims, usize)| match shape[..] {
            _ if shape.contains(&0) => b.constant(Number::ZERO, Type::new(b.ty(flat).dtype, shape)),
            [len] => self.part(b, flat, start, len, 0),
            _ => {
                let part = b.part(flat, Side::Columns, start..start + shape.iter().product::<usize>());
                b.reshape(part, shape)
            }
        };
        shapes.iter().zip(starts(shapes)).map(block).collect()
    }

    /// A part of a vector. That of a function of joined spectra is the same function of one spectrum.
    fn part(&mut self, b: &mut Builder, vector: Value, start: usize, len: usize, depth: usize) -> Value {
        let Node { op, ty } = b.node(vector).clone();
        if ty.rank() == 0 || ty.len() == len {
            return vector;
        }
        if let Some(known) = self.parts.get(&(vector, start, len)) {
            return *known;
        }
        let is_elementwise = match &op {
            Op::Constant(_) | Op::Convert(_) | Op::Map(..) | Op::Add(_) => true,
            Op::Contract(factors) => {
                factors.iter().flat_map(|factor| &factor.labels).all(|label| *label == 0)
            }
            Op::Embed(scalar, _) => b.ty(*scalar).rank() == 0,
            Op::Marked(mark, _) => matches!(mark, Mark::Stop | Mark::Enter(_) | Mark::Leave(_)),
            Op::Linalg(linalg) => linalg.routine == Routine::Finite,
            _ => false,
        };
        let joined = if let Op::Concatenate(parts, _) = &op { &parts[..] } else { &[] };
        let shapes = Vec::from_iter(joined.iter().map(|part| b.ty(*part).shape.clone()));
        let part = match starts(&shapes).zip(&shapes).position(|(own, shape)| own == start && shape[0] == len)
        {
            Some(k) => joined[k],
            None if is_elementwise && depth < DEEPEST => {
                let op = op.map_operands(|operand| self.part(b, operand, start, len, depth + 1));
                b.push(op, Type::new(ty.dtype, &[len]))
            }
            None => b.part(vector, Side::Columns, start..start + len),
        };
        self.parts.insert((vector, start, len), part);
        part
    }
}

/// The elements of `blocks`, which have the element type of `ty`, as one vector.
fn joined(b: &mut Builder, blocks: &[Value], ty: &Type) -> Value {
    let flat = |block: &Value| (!b.ty(*block).is_empty()).then(|| b.reshape(*block, &[b.ty(*block).len()]));
    match Vec::from_iter(blocks.iter().filter_map(flat)) {
        none if none.is_empty() => b.constant(Number::ZERO, Type::new(ty.dtype, &[0])),
        parts => b.join(&parts, Side::Columns),
    }
}
