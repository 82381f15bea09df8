//! The axioms of each symmetry, and the random spaces that the other tests of symmetric tensors use.

mod sector_order;
mod user_rules;

use fastrand::Rng;
use tensorhlo::symmetry::*;
use tensorhlo::{DType, Tensor, c128};

use crate::support::*;

/// A user's own: charges modulo 4 whose F symbols are not all 1, and whose R symbols are complex.
pub struct Clock;

impl FusionRules for Clock {
    fn name(&self) -> String {
        "Clock".into()
    }

    fn contains(&self, a: i32) -> bool {
        (0..4).contains(&a)
    }

    fn dual(&self, a: i32) -> i32 {
        (4 - a) % 4
    }

    fn fuse(&self, a: i32, b: i32) -> Vec<i32> {
        vec![(a + b) % 4]
    }

    fn f_symbol(&self, [a, b, c, ..]: [i32; 6]) -> c128 {
        c128::from(if a % 2 == 1 && b + c >= 4 { -1.0 } else { 1.0 })
    }

    fn r_symbol(&self, [a, b, _]: [i32; 3]) -> c128 {
        c128::cis(std::f64::consts::FRAC_PI_4 * f64::from(a * b))
    }

    fn braiding(&self) -> Braiding {
        Braiding::Anyonic
    }
}

/// A symmetry, with its first few sectors.
pub struct Sample(pub Symmetry, pub Vec<Sector>);

/// Those with one of these braidings.
pub fn samples(braidings: &[Braiding]) -> Vec<Sample> {
    let one =
        |symmetry: Symmetry, labels: &[i32]| Sample(symmetry, labels.iter().map(|a| (*a).into()).collect());
    let two = |symmetry: Symmetry, labels: &[[i32; 2]]| {
        Sample(symmetry, labels.iter().map(|a| (*a).into()).collect())
    };
    let mut all = vec![
        one(Trivial.into(), &[0]),
        one(Zn(3).into(), &[0, 1, 2]),
        one(U1.into(), &[0, 1, -1]),
        one(SU2.into(), &[0, 1, 2]),
        two((U1, SU2).into(), &[[0, 0], [1, 1], [-1, 1]]),
        one(FermionParity.into(), &[0, 1]),
        two((FermionParity, SU2).into(), &[[0, 0], [1, 1], [0, 2]]),
        one(Fibonacci.into(), &[0, 1]),
        one(Ising.into(), &[0, 1, 2]),
        one(Clock.into(), &[0, 1, 2, 3]),
        two((Fibonacci, FermionParity).into(), &[[0, 0], [1, 1], [1, 0]]),
    ];
    all.retain(|sample| braidings.contains(&sample.0.braiding()));
    all
}

pub const ALL: [Braiding; 3] = [Braiding::Bosonic, Braiding::Fermionic, Braiding::Anyonic];

impl Sample {
    /// It has the vacuum, and may be dual.
    pub fn space(&self, rng: &mut Rng, most: usize) -> Space {
        let content = Vec::from_iter(
            self.1.iter().enumerate().map(|(i, sector)| (*sector, rng.usize(usize::from(i < 2)..=most))),
        );
        let space = Space::new(self.0, content).unwrap();
        if rng.bool() { space.dual() } else { space }
    }

    pub fn spaces<const N: usize>(&self, rng: &mut Rng, most: usize) -> [Space; N] {
        std::array::from_fn(|_| self.space(rng, most))
    }
}

/// A random tensor with these `legs`, of which the first `split` are its codomain.
pub fn with_legs(rng: &mut Rng, dtype: DType, legs: &[Space], split: usize) -> Tensor {
    let domain = Vec::from_iter(legs[split..].iter().map(Space::dual));
    Structure::new(&legs[..split], &domain).unwrap().random(dtype, rng.u64(..)).unwrap()
}

pub fn map<const M: usize, const N: usize>(
    rng: &mut Rng,
    dtype: DType,
    codomain: [&Space; M],
    domain: [&Space; N],
) -> Tensor {
    Structure::new(codomain, domain).unwrap().random(dtype, rng.u64(..)).unwrap()
}

/// Equal to within rounding. Tensors without any elements are refused, since they would all be equal.
#[track_caller]
pub fn assert_same(found: &Tensor, expected: &Tensor) {
    assert_eq!((found.structure(), found.shape()), (expected.structure(), expected.shape()));
    let [a, b] = [found, expected]
        .map(|own| if own.structure().is_some() { values(&own.parameters().unwrap()) } else { values(own) });
    assert!(!b.is_empty(), "there is nothing to compare in {expected}");
    let scale = b.iter().map(|z| z.norm()).fold(1.0, f64::max);
    assert!(a.iter().zip(&b).all(|(a, b)| (a - b).norm() <= 1e-11 * scale), "{found}\nis not\n{expected}");
}

/// F, which is 0 where a vertex is not allowed.
fn f(symmetry: Symmetry, [a, b, c, d, e, f]: [Sector; 6]) -> c128 {
    let allowed = [[a, b, e], [e, c, d], [b, c, f], [a, f, d]]
        .iter()
        .all(|[x, y, z]| symmetry.fuse(*x, *y).any(|own| own == *z));
    if allowed { symmetry.f_symbol([a, b, c, d, e, f]) } else { c128::ZERO }
}

#[test]
fn pentagon_hexagon_and_unitarity() {
    // Floating-point factorials would lose all digits at these spins.
    let large = Sample(SU2.into(), [81, 100, 57].map(Into::into).into());
    for Sample(s, sectors) in samples(&ALL).into_iter().chain([large]) {
        property(12, |rng| {
            let [a, b, c, d] = [(); 4].map(|()| *rng.choice(&sectors).unwrap());
            let mut fused = |x, y| rng.choice(s.fuse(x, y)).unwrap();
            let (ab, cd) = (fused(a, b), fused(c, d));
            let (abc, bcd) = (fused(ab, c), fused(b, cd));
            let e = fused(abc, d);
            let close = |x: c128, y: c128| assert!((x - y).norm() < 1e-13, "{s}: {x} is not {y}");
            let long = s.fuse(b, c).map(|bc| {
                f(s, [a, b, c, abc, ab, bc]) * f(s, [a, bc, d, e, abc, bcd]) * f(s, [b, c, d, bcd, bc, cd])
            });
            close(long.sum(), f(s, [ab, c, d, e, abc, cd]) * f(s, [a, b, cd, e, ab, bcd]));
            close(
                s.fuse(b, c).map(|bc| f(s, [a, b, c, abc, ab, bc]).norm_sqr()).sum::<f64>().into(),
                c128::ONE,
            );
            let ac = fused(a, c);
            let r =
                |x, y, z| if s.fuse(x, y).any(|own| own == z) { s.r_symbol([x, y, z]) } else { c128::ZERO };
            let around = s
                .fuse(b, c)
                .map(|bc| f(s, [a, b, c, abc, ab, bc]) * r(a, bc, abc) * f(s, [b, c, a, abc, bc, ac]));
            close(around.sum(), r(a, b, ab) * f(s, [b, a, c, abc, ab, ac]) * r(a, c, ac));
        });
    }
}

#[test]
fn f_of_spins_is_four_clebsch_gordan_tensors() {
    let vertex = |[a, b, c]: [i32; 3]| {
        Tensor::from_slice(&[a, b, c].map(|j| j as usize + 1), &SU2.clebsch_gordan([a, b, c]).unwrap())
            .unwrap()
    };
    property(30, |rng| {
        let [a, b, c] = [(); 3].map(|()| rng.i32(0..=5));
        let e = rng.choice(SU2.fuse(a, b)).unwrap();
        let d = rng.choice(SU2.fuse(e, c)).unwrap();
        for f in SU2.fuse(b, c).into_iter().filter(|f| SU2.fuse(a, *f).contains(&d)) {
            let [p, q, r, s] = [[a, b, e], [e, c, d], [b, c, f], [a, f, d]].map(vertex);
            let overlap: c128 = tensorhlo::tensor!(p[a, b, e] * q[e, c, d] * r[b, c, f] * s[a, f, d])
                .unwrap()
                .item()
                .unwrap();
            assert!((overlap / f64::from(d + 1) - SU2.f_symbol([a, b, c, d, e, f])).norm() < 1e-14);
        }
    });
}

#[test]
fn spaces_read_well_and_refuse_what_they_cannot_be() {
    let v = Space::new((FermionParity, SU2), [([1, 1], 2), ([0, 0], 3), ([0, 4], 0)]).unwrap();
    assert_eq!(v.dual().to_string(), "FermionParity×SU2((1, 1/2) => 2, (0, 0) => 3)'");
    assert_eq!(v.direct_sum(&v).unwrap().without(&v).unwrap(), v);
    let u = Space::new(U1, [(1, 2)]).unwrap();
    assert_eq!((u.dual().degeneracy(-1), u.flip().degeneracy(1), u.flip().is_dual()), (2, 2, true));
    assert!(fault(Space::new(Zn(3), [(3, 1)])).contains("3 is not a sector of Z3"));
    assert!(fault(Space::new(U1, [([1, 1], 1)])).contains("not a sector"));
    assert!(fault(Space::new(SU2, [(1, 1), (1, 2)])).contains("1/2 is given twice"));
    assert!(fault(u.fuse(&v)).contains("different symmetries"));
    assert!(fault(u.direct_sum(&u.dual())).contains("is dual"));
    assert!(fault("U2(0 => 1)".parse::<Space>()).contains("not a known symmetry"));
    let huge = Space::new(U1, [(0, 1 << 40), (1, 1)]).unwrap();
    assert!(fault(Structure::new([&huge], [&huge])).contains("too large"));
    assert!(
        fault(Structure::new([&Space::new(Zn(2), [(0, 1), (1, 1)]).unwrap(); 60], []))
            .contains("pairs of fusion trees")
    );
}
