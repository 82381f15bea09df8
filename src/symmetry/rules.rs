//! What a symmetry must say about its sectors, and the symmetries that need only a table for that.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use crate::types::c128;

/// What exchanging two legs does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Braiding {
    /// It commutes with the conversion to a dense tensor.
    Bosonic,
    /// The same, but for signs.
    Fermionic,
    /// It matters which leg passes over the other.
    Anyonic,
}

/// The sectors of a symmetry, as integers of which 0 is the vacuum. Implement it to add a symmetry.
///
/// No sector may occur twice in a product. The symbols are asked for only where every vertex is allowed; they must be
/// unitary, obey the pentagon and hexagon equations, and be 1 where `a`, `b` or `c` of `F` is the vacuum.
///
/// All that, the Clebsch-Gordan tensors and the answers of `braiding` and `is_abelian` are checked to 1e-8: for the
/// smallest sectors when the first [`Space`](super::Space) is made, and for others when a tensor first needs them.
/// A rule that is broken is an error that names it.
pub trait FusionRules: Send + Sync + 'static {
    /// A word that tells it from other values of the same type, and names it in files.
    fn name(&self) -> String;

    /// True if `a` is a sector.
    fn contains(&self, a: i32) -> bool;

    /// The sector that `a` fuses to the vacuum with.
    fn dual(&self, a: i32) -> i32;

    /// The sectors in `a ⊗ b`.
    fn fuse(&self, a: i32, b: i32) -> Vec<i32>;

    /// For `[a, b, c, d, e, f]`, the share of `a ⊗ (b ⊗ c → f) → d` in `(a ⊗ b → e) ⊗ c → d`.
    fn f_symbol(&self, sectors: [i32; 6]) -> c128;

    /// For `[a, b, c]`, the factor for exchanging the legs of `a ⊗ b → c`.
    fn r_symbol(&self, sectors: [i32; 3]) -> c128;

    /// The kind of its R symbols.
    fn braiding(&self) -> Braiding;

    /// For `[a, b, c]`, the row-major isometry from the states of `c` to those of `a` and `b`, if there are such states.
    fn clebsch_gordan(&self, _sectors: [i32; 3]) -> Option<Vec<c128>> {
        self.is_abelian().then(|| vec![c128::ONE])
    }

    /// True if each product is one sector and every F symbol is 1. Saying so saves time.
    fn is_abelian(&self) -> bool {
        false
    }

    /// How `a` is printed.
    fn label(&self, a: i32) -> String {
        a.to_string()
    }
}

/// `1 / |F(a, ā, a, a; 0, 0)|`, with the rounding errors of that symbol.
pub(super) fn quantum_dimension(rules: &dyn FusionRules, a: i32) -> f64 {
    if rules.is_abelian() { 1.0 } else { rules.f_symbol([a, rules.dual(a), a, a, 0, 0]).norm().recip() }
}

/// The number of states in a sector of a group. Every count of states comes from here.
pub(super) fn state_count(rules: &dyn FusionRules, a: i32) -> usize {
    quantum_dimension(rules, a).round() as usize
}

/// No symmetry: the one sector 0.
#[derive(Clone, Copy, Debug)]
pub struct Trivial;

/// Charges from 0 to `N - 1`, which add modulo `N`.
#[derive(Clone, Copy, Debug)]
pub struct Zn(pub u16);

/// Whole charges of up to 2²¹ in size, which add. Double them if they are halves.
#[derive(Clone, Copy, Debug)]
pub struct U1;

/// Even (0) and odd (1). Exchanging two odd legs gives a sign.
#[derive(Clone, Copy, Debug)]
pub struct FermionParity;

/// The anyons I (0) and τ (1). The twist of τ is `exp(-4πi/5)`.
#[derive(Clone, Copy, Debug)]
pub struct Fibonacci;

/// The anyons I (0), σ (1) and ψ (2). The twist of σ is `exp(πi/8)`.
#[derive(Clone, Copy, Debug)]
pub struct Ising;

/// So small that the charges of a thousand legs add up without overflow.
const MOST_CHARGE: i32 = 1 << 21;

/// Charges that add modulo `$period`, and of which the odd ones are fermions if `$braiding` says so.
macro_rules! abelian {
    ($($rules:ident: |$this:pat_param| $name:expr, $period:expr, $braiding:ident;)*) => {$(
        impl FusionRules for $rules {
            fn name(&self) -> String {
                let $this = self;
                $name.into()
            }

            fn contains(&self, a: i32) -> bool {
                let $this = self;
                $period.map_or(-MOST_CHARGE..MOST_CHARGE + 1, |period: i32| 0..period).contains(&a)
            }

            fn dual(&self, a: i32) -> i32 {
                let $this = self;
                reduced(a.wrapping_neg(), $period)
            }

            fn fuse(&self, a: i32, b: i32) -> Vec<i32> {
                let $this = self;
                vec![reduced(a.wrapping_add(b), $period)]
            }

            fn f_symbol(&self, _: [i32; 6]) -> c128 {
                c128::ONE
            }

            fn r_symbol(&self, [a, b, _]: [i32; 3]) -> c128 {
                c128::from(if self.braiding() == Braiding::Fermionic && a & b == 1 { -1.0 } else { 1.0 })
            }

            fn braiding(&self) -> Braiding {
                Braiding::$braiding
            }

            fn is_abelian(&self) -> bool {
                true
            }
        }
    )*};
}

abelian! {
    Trivial: |_| "Trivial", Some(1), Bosonic;
    Zn: |Zn(n)| format!("Z{n}"), Some(i32::from(*n)), Bosonic;
    U1: |_| "U1", None, Bosonic;
    FermionParity: |_| "FermionParity", Some(2), Fermionic;
}

fn reduced(charge: i32, period: Option<i32>) -> i32 {
    period.map_or(charge, |period| charge.rem_euclid(period.max(1)))
}

impl FusionRules for Fibonacci {
    fn name(&self) -> String {
        "Fibonacci".into()
    }

    fn contains(&self, a: i32) -> bool {
        (0..2).contains(&a)
    }

    fn dual(&self, a: i32) -> i32 {
        a
    }

    fn fuse(&self, a: i32, b: i32) -> Vec<i32> {
        if a + b == 2 { vec![0, 1] } else { vec![a + b] }
    }

    fn f_symbol(&self, sectors: [i32; 6]) -> c128 {
        let inverse = (5f64.sqrt() - 1.0) / 2.0;
        c128::from(match sectors {
            [1, 1, 1, 1, 0, 0] => inverse,
            [1, 1, 1, 1, 1, 1] => -inverse,
            [1, 1, 1, 1, ..] => inverse.sqrt(),
            _ => 1.0,
        })
    }

    fn r_symbol(&self, sectors: [i32; 3]) -> c128 {
        match sectors {
            [1, 1, 0] => c128::cis(0.8 * PI),
            [1, 1, 1] => c128::cis(-0.6 * PI),
            _ => c128::ONE,
        }
    }

    fn braiding(&self) -> Braiding {
        Braiding::Anyonic
    }

    fn label(&self, a: i32) -> String {
        if a == 0 { "I" } else { "τ" }.into()
    }
}

impl FusionRules for Ising {
    fn name(&self) -> String {
        "Ising".into()
    }

    fn contains(&self, a: i32) -> bool {
        (0..3).contains(&a)
    }

    fn dual(&self, a: i32) -> i32 {
        a
    }

    fn fuse(&self, a: i32, b: i32) -> Vec<i32> {
        if [a, b] == [1, 1] { vec![0, 2] } else { vec![(a - b).abs()] }
    }

    fn f_symbol(&self, sectors: [i32; 6]) -> c128 {
        c128::from(match sectors {
            [1, 1, 1, 1, 2, 2] => -FRAC_1_SQRT_2,
            [1, 1, 1, 1, ..] => FRAC_1_SQRT_2,
            [1, 2, 1, 2, ..] | [2, 1, 2, 1, ..] => -1.0,
            _ => 1.0,
        })
    }

    fn r_symbol(&self, sectors: [i32; 3]) -> c128 {
        match sectors {
            [1, 1, 0] => c128::cis(-PI / 8.0),
            [1, 1, 2] => c128::cis(3.0 * PI / 8.0),
            [1, 2, _] | [2, 1, _] => -c128::I,
            [2, 2, _] => -c128::ONE,
            _ => c128::ONE,
        }
    }

    fn braiding(&self) -> Braiding {
        Braiding::Anyonic
    }

    fn label(&self, a: i32) -> String {
        match a {
            0 => "I",
            1 => "σ",
            _ => "ψ",
        }
        .into()
    }
}
