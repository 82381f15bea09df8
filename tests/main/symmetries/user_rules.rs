//! A user's `FusionRules` are checked before anything relies on them.

use tensorhlo::symmetry::*;
use tensorhlo::{DType, Result, Tensor, c128, tensor};

use crate::support::*;
use crate::symmetries::{Clock, assert_same};

/// Other rules, each of whose answers passes through a function.
struct Altered {
    name: &'static str,
    base: &'static dyn FusionRules,
    contains: fn(i32) -> bool,
    dual: fn(i32, i32) -> i32,
    fuse: fn([i32; 2], Vec<i32>) -> Vec<i32>,
    f: fn([i32; 6], c128) -> c128,
    r: fn([i32; 3], c128) -> c128,
    states: fn([i32; 3], Vec<c128>) -> Vec<c128>,
    braiding: Braiding,
    is_abelian: bool,
}

/// Nothing is altered yet. Rules are told apart by their names, so each needs its own.
fn like(base: &'static dyn FusionRules, name: &'static str) -> Altered {
    Altered {
        name,
        base,
        contains: |_| true,
        dual: |_, dual| dual,
        fuse: |_, product| product,
        f: |_, symbol| symbol,
        r: |_, symbol| symbol,
        states: |_, tensor| tensor,
        braiding: base.braiding(),
        is_abelian: base.is_abelian(),
    }
}

impl FusionRules for Altered {
    fn name(&self) -> String {
        self.name.into()
    }

    fn contains(&self, a: i32) -> bool {
        self.base.contains(a) && (self.contains)(a)
    }

    fn dual(&self, a: i32) -> i32 {
        (self.dual)(a, self.base.dual(a))
    }

    fn fuse(&self, a: i32, b: i32) -> Vec<i32> {
        (self.fuse)([a, b], self.base.fuse(a, b))
    }

    fn f_symbol(&self, sectors: [i32; 6]) -> c128 {
        (self.f)(sectors, self.base.f_symbol(sectors))
    }

    fn r_symbol(&self, sectors: [i32; 3]) -> c128 {
        (self.r)(sectors, self.base.r_symbol(sectors))
    }

    fn braiding(&self) -> Braiding {
        self.braiding
    }

    fn clebsch_gordan(&self, sectors: [i32; 3]) -> Option<Vec<c128>> {
        self.base.clebsch_gordan(sectors).map(|tensor| (self.states)(sectors, tensor))
    }

    fn is_abelian(&self) -> bool {
        self.is_abelian
    }
}

/// A random `v ⊗ v ← v ⊗ v`, where `v` has each of `sectors` twice.
fn sample(symmetry: impl Into<Symmetry>, sectors: &[i32]) -> Result<Tensor> {
    let v = Space::new(symmetry, sectors.iter().map(|sector| (*sector, 2)))?;
    Structure::new([&v, &v], [&v, &v])?.random(DType::F64, 0)
}

fn braided(t: &Tensor) -> Result<Tensor> {
    t.braid(&[2, 0], &[3, 1], &[0, 1, 2, 3])
}

fn assert_near(found: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()));
    assert_close(&values(&found.parameters().unwrap()), &values(&expected.parameters().unwrap()), tolerance);
}

#[test]
fn broken_rules_are_refused_with_their_first_space() {
    let cases = [
        (Altered { contains: |a| a > 0, ..like(&Ising, "a") }, "the vacuum is not a sector"),
        (
            Altered { fuse: |[a, _], c| if a == 0 { vec![0] } else { c }, ..like(&Zn(3), "b") },
            "with the vacuum",
        ),
        (Altered { dual: |a, _| a, ..like(&Zn(3), "c") }, "do not fuse to the vacuum"),
        (Altered { dual: |a, _| -a, ..like(&Zn(3), "d") }, "the dual is not a sector"),
        (Altered { dual: |a, _| 2 * a.min(1), ..like(&Zn(3), "e") }, "the dual of the dual"),
        (
            Altered { fuse: |ab, c| if ab == [2, 2] { vec![] } else { c }, ..like(&Zn(3), "f") },
            "a is not in c ⊗ dual(b)",
        ),
        (
            Altered { fuse: |ab, c| if ab == [1, 1] { vec![0] } else { c }, ..like(&Ising, "g") },
            "do not add up",
        ),
        (Altered { is_abelian: true, ..like(&SU2, "h") }, "`is_abelian` is true, but a product"),
        (Altered { is_abelian: true, ..like(&Clock, "i") }, "`is_abelian` is true, but F"),
        (Altered { braiding: Braiding::Bosonic, ..like(&FermionParity, "j") }, "the twist is not 1"),
        (Altered { braiding: Braiding::Fermionic, ..like(&Clock, "k") }, "exchanging twice"),
        (Altered { braiding: Braiding::Bosonic, ..like(&Fibonacci, "l") }, "whole unless"),
        (Altered { f: |_, _| c128::ONE, ..like(&Fibonacci, "m") }, "do not add up"),
        (Altered { f: |s, x| if s[0] == 0 { x } else { x * f64::NAN }, ..like(&Ising, "n") }, "not finite"),
        (
            Altered { f: |s, x| if s == [1, 1, 1, 1, 0, 0] { x * 0.0 } else { x }, ..like(&SU2, "o") },
            "dimension inf",
        ),
        (
            Altered { f: |s, x| if s == [1; 6] { x * 1.000001 } else { x }, ..like(&Fibonacci, "p") },
            "not unitary",
        ),
        (Altered { f: |s, x| if s[..3] == [1, 0, 1] { -x } else { x }, ..like(&Ising, "q") }, "equation"),
        (Altered { f: |s, x| if s[..4] == [2, 1, 2, 1] { -x } else { x }, ..like(&Ising, "r") }, "equation"),
        (Altered { r: |_, _| c128::ONE, ..like(&Fibonacci, "s") }, "hexagon"),
        (Altered { r: |_, x| x * f64::NAN, ..like(&Zn(2), "t") }, "not a phase"),
    ];
    for (rules, cause) in cases {
        let name = rules.name;
        let symmetry = Symmetry::product(&[U1.into(), rules.into()]).unwrap();
        let message = fault(Space::new(symmetry, [([0, 1], 1)]));
        assert!(message.contains(cause) && message.contains(&format!("rules of {name} ")), "{message}");
    }
}

#[test]
fn a_fault_among_large_sectors_is_found_when_they_are_used() -> Result<()> {
    let sign: fn([i32; 6], c128) -> c128 = |s, x| if s[..4] == [9; 4] { -x } else { x };
    let twice: fn([i32; 2], Vec<i32>) -> Vec<i32> =
        |ab, c| if ab == [9, 9] { [&c[..], &[2]].concat() } else { c };
    let cases = [
        (Altered { f: sign, ..like(&SU2, "sign") }, 9, "equation"),
        (
            Altered { f: |s, x| if s[4] == 18 && s[5] == 2 { x * f64::NAN } else { x }, ..like(&SU2, "nan") },
            9,
            "finite",
        ),
        (Altered { fuse: twice, ..like(&SU2, "twice") }, 9, "twice"),
        (Altered { r: |s, x| if s[..2] == [90, 90] { -x } else { x }, ..like(&U1, "far") }, 90, "twist"),
        (Altered { f: |s, x| if s[0] == 90 { -x } else { x }, ..like(&U1, "hint") }, 90, "F is not 1"),
    ];
    for (rules, large, cause) in cases {
        let symmetry = Symmetry::from(rules);
        let small = sample(symmetry, &[0, 1])?;
        assert_same(&braided(&small)?.norm()?, &small.norm()?);
        let message = fault(sample(symmetry, &[large]).and_then(|t| braided(&t)));
        assert!(message.contains(cause), "{symmetry}: {message}");
    }
    Ok(())
}

#[test]
fn wrong_clebsch_gordan_tensors_give_no_dense_form() -> Result<()> {
    let cases = [
        (
            Altered { states: |s, x| if s[2] == 2 { x[1..].into() } else { x }, ..like(&SU2, "short") },
            "shape",
        ),
        (Altered { states: |_, x| x.iter().map(|x| x * 2.0).collect(), ..like(&SU2, "scaled") }, "isometry"),
        (Altered { states: |_, x| x.iter().map(|x| -x).collect(), ..like(&SU2, "negated") }, "identity"),
        (
            Altered { states: |_, x| x.iter().map(|x| x.norm().into()).collect(), ..like(&SU2, "unsigned") },
            "do not give",
        ),
        (Altered { braiding: Braiding::Anyonic, ..like(&SU2, "anyonic") }, "no dense form"),
    ];
    for (rules, cause) in cases {
        let message = fault(sample(rules, &[0, 1])?.to_dense());
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}

#[test]
fn symbols_with_eleven_digits_give_results_with_about_as_many() -> Result<()> {
    // Too large an F symbol makes a dimension fall just short of its whole number.
    let cases = [
        Altered { f: |_, x| x * (1.0 + 1e-11), ..like(&SU2, "high") },
        Altered { f: |_, x| x * (1.0 - 1e-11), ..like(&SU2, "low") },
    ];
    let exact = sample(SU2, &[0, 1, 2])?;
    for rules in cases {
        let t = sample(rules, &[0, 1, 2])?;
        let dense = t.to_dense()?;
        assert_near(&dense, &exact.to_dense()?, 1e-10);
        assert_near(&dense.project_symmetric(t.structure().unwrap(), 1e-9)?, &t, 1e-10);
        assert_near(&braided(&t)?, &braided(&exact)?, 1e-9);
    }
    let r = |_, x: c128| x + c128::new(1e-11, -1e-11);
    let tabulated = sample(Altered { f: |_, x| x + 1e-11, r, ..like(&Fibonacci, "tabulated") }, &[0, 1])?;
    let turned = |t: &Tensor| t.transpose(&[1, 3], &[0, 2]);
    assert_near(&turned(&tabulated)?, &turned(&sample(Fibonacci, &[0, 1])?)?, 1e-9);
    Ok(())
}

#[test]
fn spins_in_a_complex_gauge_agree_with_their_dense_form() -> Result<()> {
    fn phase([a, b, c]: [i32; 3]) -> c128 {
        c128::cis(0.1 * f64::from(a * b * (2 * a + b + 3 * c)))
    }
    let rules = Altered {
        f: |[a, b, c, d, e, f], x| {
            x * phase([a, b, e]) * phase([e, c, d]) / (phase([b, c, f]) * phase([a, f, d]))
        },
        r: |[a, b, c], x| x * phase([a, b, c]) / phase([b, a, c]),
        states: |vertex, tensor| tensor.iter().map(|x| x * phase(vertex)).collect(),
        ..like(&SU2, "gauged")
    };
    let t = sample(rules, &[1, 2])?;
    assert_same(&braided(&t)?.to_dense()?, &t.to_dense()?.permute(&[2, 0, 3, 1], &[])?);
    Ok(())
}

#[test]
fn a_table_is_not_asked_beyond_its_end() -> Result<()> {
    fn tabulated(sectors: [i32; 6], symbol: c128) -> c128 {
        assert!(sectors.iter().all(|a| *a <= 4), "{sectors:?}");
        symbol
    }
    let t = sample(Altered { contains: |a| a <= 4, f: tabulated, ..like(&SU2, "table") }, &[0, 1])?;
    assert_near(&braided(&t)?, &braided(&sample(SU2, &[0, 1])?)?, 1e-15);
    Ok(())
}

#[test]
fn rules_may_make_a_symmetry_themselves() -> Result<()> {
    struct Nested;
    impl FusionRules for Nested {
        fn name(&self) -> String {
            "Nested".into()
        }
        fn contains(&self, a: i32) -> bool {
            Symmetry::from(Zn(2)).contains(a.into())
        }
        fn dual(&self, a: i32) -> i32 {
            a
        }
        fn fuse(&self, a: i32, b: i32) -> Vec<i32> {
            vec![a ^ b]
        }
        fn f_symbol(&self, _: [i32; 6]) -> c128 {
            c128::ONE
        }
        fn r_symbol(&self, _: [i32; 3]) -> c128 {
            c128::ONE
        }
        fn braiding(&self) -> Braiding {
            Symmetry::from(Zn(2)).braiding()
        }
    }
    let v = Space::new(Nested, [(0, 2), (1, 3)])?;
    let one = Structure::new([&v], [&v])?.identity(DType::F64)?;
    assert_eq!(tensor!(one[i; i])?.item::<f64>()?, 5.0);
    Ok(())
}
