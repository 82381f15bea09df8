//! SVD, `eigh` and QR on a device. A custom call does what LAPACK would; the scaling, the order, the gauge and the
//! checks around it are StableHLO, and give what the host's routines give.
//!
//! Blocks are sorted into a few classes by size, and each class is one call.

use std::collections::BTreeMap;

use tensorhlo_linalg::{Fault, Kind, Order, Routine, Scalar};

use super::batch::Span;
use super::module::{Block, Ssa};
use crate::ir::{self, Shapes};
use crate::types::{DType, Number, Type};

/// A solver's call. Each array is flat, and has an equal part for each matrix, stored by columns.
///
/// The attribute `job` is the method, whether vectors are wanted, and the steps `long` and `short` between columns.
/// `shapes` has the rows and columns of each matrix. The first result is the operand `A`, overwritten, with the step
/// `long`. The second is LAPACK's `info`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    /// `A` is not wide. Then come the falling values, `U` with the step `long`, and `V†` with `short`.
    Svd,
    /// `A` becomes the vectors. Then come the rising values.
    Eigh,
    /// The upper triangle of `A` becomes `R`, with a real diagonal. Then comes `Q`, with the step `long`.
    Qr,
}

impl Method {
    pub const ALL: [Self; 3] = [Self::Svd, Self::Eigh, Self::Qr];

    pub fn target(self) -> &'static str {
        ["tensorhlo.gesvd", "tensorhlo.syevd", "tensorhlo.geqrf"][self as usize]
    }
}

/// The work on one class of blocks.
struct Class<'a> {
    block: &'a mut Block,
    /// The rows and columns of each.
    shapes: Vec<[usize; 2]>,
    dtype: DType,
    scalar: Scalar,
    /// How many vectors are wanted, at most.
    vectors: usize,
    /// Each is 0, or the number of a fault.
    faults: &'a mut Vec<Ssa>,
}

impl Block {
    /// The results, which have these `types`, and 0 or the number of a [`Fault`].
    pub(super) fn factorize(
        &mut self,
        (routine, blocks): (Routine, Option<&Shapes>),
        a: &Ssa,
        types: &[Type],
    ) -> (Vec<Ssa>, Ssa) {
        let dense = |ty: &Type| vec![[ty.shape[..ty.rank() - 1].iter().product(), ty.shape[ty.rank() - 1]]];
        let shapes =
            blocks.map_or_else(|| [&a.ty].into_iter().chain(types).map(dense).collect(), Clone::clone);
        let spans = Vec::from_iter(shapes.iter().map(|shapes| Span::all(shapes)));
        let (dtype, mut faults) = (a.ty.dtype, vec![self.number(0.0, DType::I32)]);
        let scalar = ir::scalar(dtype).expect("routines take floats");
        let (mut stacks, mut matrices) = (vec![Vec::new(); types.len()], Vec::new());
        for members in classes(&shapes[0]) {
            let own = |k: usize| Vec::from_iter(members.iter().map(|member| spans[k][*member]));
            let vectors =
                shapes.get(2).and_then(|u| members.iter().map(|member| u[*member][1]).max()).unwrap_or(0);
            let (a, shapes) = (self.stacked(a, &own(0)), own(0).iter().map(|span| span.shape).collect());
            let mut class = Class { block: self, shapes, dtype, scalar, vectors, faults: &mut faults };
            let (a, scale) = class.scaled(&a, routine);
            let results = match routine {
                Routine::Decompose { kind: Kind::Svd, order, lifts, .. } => {
                    class.svd(&a, &scale, order, lifts)
                }
                Routine::Decompose { order, .. } => class.eigh(&a, &scale, order),
                _ => class.qr(&a, &scale),
            };
            results.into_iter().enumerate().for_each(|(k, stack)| stacks[k].push((stack, own(k + 1))));
            matrices.push([a, scale]);
        }
        if matches!(routine, Routine::Decompose { kind: Kind::Eigh, checks: true, .. })
            && !matrices.is_empty()
        {
            faults.push(self.check_hermitian(&matrices, scalar.skew_tolerance()));
        }
        let result = |(stacks, ty): (&Vec<_>, &Type)| {
            if ty.is_empty() { self.splat(Number::ZERO, ty) } else { self.unstacked(stacks, ty) }
        };
        let (results, faults) = (stacks.iter().zip(types).map(result).collect(), self.joined(&faults));
        (results, self.reduce("maximum", &faults, &[0]))
    }

    /// The fault's number where the relation holds.
    fn fault(&mut self, fault: Fault, relation: (&Ssa, &str, &Ssa)) -> Ssa {
        let number = self.number(f64::from(fault as u8), DType::I32);
        self.only(&number, relation)
    }

    /// For the whole matrix, whose blocks are given with their scales.
    fn check_hermitian(&mut self, matrices: &[[Ssa; 2]], tolerance: f64) -> Ssa {
        let scales = self.joined(&Vec::from_iter(matrices.iter().map(|[_, scale]| scale.clone())));
        let largest = self.reduce("maximum", &scales, &[0]);
        let (largest, zero) = (self.reshape(&largest, &[1; 3]), self.number(0.0, largest.ty.dtype));
        let mut sums = [zero.clone(), zero];
        for [a, scale] in matrices {
            let (weight, adjoint) = (self.zip("divide", scale, &largest), self.adjoint(a));
            for (sum, x) in sums.iter_mut().zip([&self.zip("subtract", a, &adjoint), a]) {
                let weighted = self.zip("multiply", x, &weight);
                let squares = self.squares(&weighted);
                let own = self.fold("add", &squares, &[0, 1, 2]);
                *sum = self.zip("add", sum, &own);
            }
        }
        let tolerance = self.number(tolerance.powi(2), largest.ty.dtype);
        let allowed = self.zip("multiply", &sums[1], &tolerance);
        self.fault(Fault::NotHermitian, (&sums[0], "GT", &allowed))
    }

    fn adjoint(&mut self, x: &Ssa) -> Ssa {
        let flipped = self.flipped(x);
        self.conj(&flipped)
    }
}

/// The numbers of the blocks in each class. Tall ones are kept apart, since an SVD sees the others transposed.
fn classes(shapes: &[[usize; 2]]) -> impl Iterator<Item = Vec<usize>> + use<> {
    let mut classes = BTreeMap::<_, Vec<usize>>::new();
    for (number, shape) in shapes.iter().enumerate().filter(|(_, shape)| !shape.contains(&0)) {
        let sizes = shape.map(|side| side.max(16).ilog(4));
        classes.entry((shape[0] > shape[1], sizes)).or_default().push(number);
    }
    classes.into_values()
}

impl Class<'_> {
    /// Each matrix over a power of two, and that power. One that is not finite becomes 0, since a solver might hang.
    ///
    /// A large matrix shrinks only until its squares are in range, so that its small entries survive. For a QR, each
    /// column has its own power.
    fn scaled(&mut self, a: &Ssa, routine: Routine) -> (Ssa, Ssa) {
        let (b, real) = (&mut *self.block, self.dtype.real());
        let (sizes, infinity) = (b.sizes(a), b.number(f64::INFINITY, real));
        let largest = b.fold("maximum", &sizes, if routine == Routine::Qr { &[1] } else { &[1, 2] });
        self.faults.push(b.fault(Fault::NotFinite, (&largest, "EQ", &infinity)));
        let (bits, least, ceiling) = if real == DType::F32 {
            (DType::I32, f32::MIN_POSITIVE.into(), 2f64.powi(40))
        } else {
            (DType::I64, f64::MIN_POSITIVE, 2f64.powi(400))
        };
        let [least, shrinkage, one] = [least, ceiling.recip(), 1.0].map(|number| b.number(number, real));
        let [largest_bits, exponent_bits] =
            [&largest, &infinity].map(|x| b.retype("bitcast_convert", &[x], bits));
        let power = b.zip("and", &largest_bits, &exponent_bits);
        let power = b.retype("bitcast_convert", &[&power], real);
        let power = b.choose((&largest, "LT", &infinity), &power, &one);
        // From the least normal number on, the reciprocal is in range too.
        let power = b.zip("maximum", &power, &least);
        let scale_of_small = b.zip("minimum", &power, &one);
        let scale_of_large = b.zip("multiply", &power, &shrinkage);
        let scale = b.zip("maximum", &scale_of_small, &scale_of_large);
        let (finite, reciprocal) = (b.only(a, (&largest, "LT", &infinity)), b.zip("divide", &one, &scale));
        (b.zip("multiply", &finite, &reciprocal), scale)
    }

    /// The inverse of [`Class::scaled`], for a result with zeros as its padding.
    fn unscaled(&mut self, x: &Ssa, scale: &Ssa) -> Ssa {
        let b = &mut *self.block;
        let (x, infinity) = (b.zip("multiply", x, scale), b.number(f64::INFINITY, self.dtype.real()));
        let sizes = b.sizes(&x);
        let largest = b.fold("maximum", &sizes, &[1, 2]);
        self.faults.push(b.fault(Fault::Overflow, (&largest, "EQ", &infinity)));
        x
    }

    /// Factorizes the matrices of `a`, or their transposes. Returns all results but `info`, as they are stored.
    fn call(&mut self, method: Method, a: &Ssa, transposes: bool) -> Vec<Ssa> {
        let b = &mut *self.block;
        let a = if transposes { a.clone() } else { b.flipped(a) };
        let [count, columns, long] = a.extents();
        let short = columns.min(long);
        let [values, left, right] =
            [(self.dtype.real(), 1, short), (self.dtype, short, long), (self.dtype, short, short)]
                .map(|(dtype, rows, columns)| Type::new(dtype, &[count, rows, columns]));
        let mut types = vec![a.ty.clone(), Type::new(DType::I32, &[count, 1, 1])];
        types.extend(match method {
            Method::Svd if self.vectors > 0 => vec![values, left, right],
            Method::Svd | Method::Eigh => vec![values],
            Method::Qr => vec![left],
        });
        let job = [method as usize, usize::from(self.vectors > 0), long, short].map(|word| word as i64);
        let shapes = self.shapes.iter().flat_map(|&[m, n]| if transposes { [n, m] } else { [m, n] });
        let config = [("job", job.into()), ("shapes", shapes.map(|side| side as i64).collect())];
        let (a, flat) = (b.flat(&a), Vec::from_iter(types.iter().map(Type::flat)));
        let results = b.custom_call(method.target(), &[&a], &config, true, &flat);
        let mut results = Vec::from_iter(results.iter().zip(&types).map(|(x, ty)| b.reshape(x, &ty.shape)));
        let zero = b.number(0.0, DType::I32);
        self.faults.push(b.fault(Fault::NoConvergence, (&results.remove(1), "NE", &zero)));
        results
    }

    /// For each matrix, what `side` makes of its rows and columns.
    fn side(&mut self, side: fn(usize, usize) -> usize) -> Ssa {
        let sides = Vec::from_iter(self.shapes.iter().map(|[m, n]| side(*m, *n)));
        let list = self.block.constant(&format!("{sides:?}"), Type::new(DType::I64, &[sides.len()]));
        self.block.reshape(&list, &[sides.len(), 1, 1])
    }

    /// With zeros beyond these rows and columns, where a solver has written nothing.
    fn cleared(&mut self, x: &Ssa, sides: [fn(usize, usize) -> usize; 2]) -> Ssa {
        (1..).zip(sides).fold(x.clone(), |x, (axis, side)| {
            let (position, end) = (self.block.position(&x, axis), self.side(side));
            self.block.only(&x, (&position, "LT", &end))
        })
    }

    fn svd(&mut self, a: &Ssa, scale: &Ssa, order: Order, lifts: bool) -> Vec<Ssa> {
        // Read by rows, the factors of the transpose are those of the matrix itself.
        let is_wide = self.shapes[0][0] <= self.shapes[0][1];
        let found = self.call(Method::Svd, a, is_wide);
        let vectors = match &found[2..] {
            [u, v] if is_wide => vec![v.clone(), u.clone()],
            both => both.iter().map(|x| self.block.flipped(x)).collect(),
        };
        let mut results =
            self.finished(&found[1], scale, &vectors, (order == Order::Lowest).then_some(order));
        if lifts {
            let b = &mut *self.block;
            let [relative, absolute] = self.scalar.lifts().map(|number| b.number(number, self.dtype.real()));
            let (largest, zero) = (b.fold("maximum", &results[0], &[2]), b.number(0.0, self.dtype.real()));
            let floor = b.zip("multiply", &largest, &relative);
            let floor = b.choose((&largest, "EQ", &zero), &absolute, &floor);
            results[0] = b.zip("maximum", &results[0], &floor);
        }
        results
    }

    fn eigh(&mut self, a: &Ssa, scale: &Ssa, order: Order) -> Vec<Ssa> {
        let b = &mut *self.block;
        let (adjoint, half) = (b.adjoint(a), b.number(0.5, self.dtype));
        let twice = b.zip("add", a, &adjoint);
        let hermitian = b.zip("multiply", &twice, &half);
        let found = self.call(Method::Eigh, &hermitian, false);
        let vectors = Vec::from_iter((self.vectors > 0).then(|| self.block.flipped(&found[0])));
        self.finished(&found[1], scale, &vectors, (order != Order::Lowest).then_some(order))
    }

    fn qr(&mut self, a: &Ssa, scale: &Ssa) -> Vec<Ssa> {
        let found = self.call(Method::Qr, a, false);
        let b = &mut *self.block;
        let [r, q] = [0, 1].map(|k| b.flipped(&found[k]));
        let r = b.corner(&r, [q.extents()[2], a.extents()[2]]);
        let [row, column] = [1, 2].map(|axis| b.position(&r, axis));
        let real = b.parts(&r).remove(0);
        let diagonal = b.only(&real, (&row, "EQ", &column));
        let diagonal = b.fold("add", &diagonal, &[2]);
        let [minus, zero, plus] = [-1.0, 0.0, 1.0].map(|number| b.number(number, self.dtype.real()));
        let signs = b.choose((&diagonal, "LT", &zero), &minus, &plus);
        let (r, signs) = (b.zip("multiply", &r, &signs), b.flipped(&signs));
        let (q, r) = (b.zip("multiply", &q, &signs), b.only(&r, (&row, "LE", &column)));
        vec![q, self.unscaled(&r, scale)]
    }

    /// The values and the wanted ones of `U` and `V`, in their gauge. `order` is for values that are not in it yet.
    fn finished(&mut self, values: &Ssa, scale: &Ssa, vectors: &[Ssa], order: Option<Order>) -> Vec<Ssa> {
        let mut values = self.cleared(values, [|_, _| 1, usize::min]);
        let sides: [[fn(_, _) -> _; 2]; 2] = [[|m, _| m, usize::min], [usize::min, |_, n| n]];
        let mut vectors = Vec::from_iter(vectors.iter().zip(sides).map(|(x, sides)| self.cleared(x, sides)));
        if let Some(order) = order {
            let (moves, b) = (self.permutation(&values, order), &mut *self.block);
            values = b.moved(&values, &moves, 2);
            let moves = b.corner(&moves, [values.extents()[2], self.vectors.max(1)]);
            vectors = vectors.iter().zip([2, 1]).map(|(x, axis)| b.moved(x, &moves, axis)).collect();
        }
        let mut results = vec![self.unscaled(&values, scale)];
        if let Some(u) = vectors.first() {
            let u = self.block.corner(u, [u.extents()[1], self.vectors]);
            let (u, phases) = self.gauged(&u);
            let b = &mut *self.block;
            results.push(u);
            results.extend(vectors.get(1).map(|v| {
                let (v, phases) = (b.corner(v, [self.vectors, v.extents()[2]]), b.flipped(&phases));
                b.zip("multiply", &v, &phases)
            }));
        }
        results
    }

    /// 1 at `[i, j]` if value `i` must go to place `j`. Counting those before each is cheap beside the solver's work.
    fn permutation(&mut self, values: &Ssa, order: Order) -> Ssa {
        let (count, b) = (self.side(usize::min), &mut *self.block);
        let (position, negated) = (b.position(values, 2), b.elementwise("negate", &[values]));
        let first = match order {
            Order::Lowest => values.clone(),
            Order::Highest => negated.clone(),
            Order::Largest => b.zip("minimum", values, &negated),
        };
        let last = b.number(f64::INFINITY, values.ty.dtype);
        let first = b.choose((&position, "LT", &count), &first, &last);
        let [mut is_before, one] = [0.0, 1.0].map(|number| b.number(number, DType::I64));
        for key in [&position, &negated, &first] {
            let own = b.flipped(key);
            let is_less = b.only(&one, (key, "LT", &own));
            is_before = b.choose((key, "EQ", &own), &is_before, &is_less);
        }
        let (place, one) = (b.fold("add", &is_before, &[2]), b.number(1.0, values.ty.dtype));
        b.only(&one, (&place, "EQ", &position))
    }

    /// With the pivot of each column real and positive; and the phases that were taken out.
    fn gauged(&mut self, u: &Ssa) -> (Ssa, Ssa) {
        let b = &mut *self.block;
        let (squares, tie) = (b.squares(u), b.number(self.scalar.tie(), self.dtype.real()));
        let most = b.fold("maximum", &squares, &[1]);
        let (enough, rows, row) =
            (b.zip("multiply", &most, &tie), b.number(u.extents()[1] as f64, DType::I64), b.position(u, 1));
        let height = b.zip("subtract", &rows, &row);
        let heights = b.only(&height, (&squares, "GE", &enough));
        let highest = b.fold("maximum", &heights, &[1]);
        let pivots = b.only(u, (&height, "EQ", &highest));
        let pivots = b.fold("add", &pivots, &[1]);
        let (phases, sizes) =
            (b.elementwise("sign", &[&pivots]), b.retype("abs", &[&pivots], self.dtype.real()));
        let (back, sizes) = (b.conj(&phases), b.cast(&sizes, self.dtype));
        let turned = b.zip("multiply", u, &back);
        (b.choose((&height, "EQ", &highest), &sizes, &turned), phases)
    }
}
