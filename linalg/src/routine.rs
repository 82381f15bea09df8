//! What can be asked for, and how it is written in a custom call.

/// A computation on matrices. An operand after `;` is linear, and may have leading axes, which the result has too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// `A` → all values; then, if asked for, the first columns of `U`, and for an SVD as many rows of `V`.
    Decompose {
        /// Which decomposition.
        kind: Kind,
        /// That of the values.
        order: Order,
        /// Raises singular values of 0 to far below the rounding error, so that a derivative can divide by them.
        lifts: bool,
        /// Refuses a matrix that should be Hermitian and is not.
        checks: bool,
    },
    /// `A`, eigenvectors `U` and their values → the left eigenvectors `V`, with `V·U = 1`.
    Duals,
    /// `A` → `Q`, `R`, with a diagonal that is not negative.
    Qr,
    /// `Q` → orthonormal columns that complete those of `Q` to a basis.
    Complement,
    /// `A; B` → `A⁻¹·B`
    Solve {
        /// `A` is the `R` of a QR, which is being differentiated.
        of_qr: bool,
    },
    /// `A; E₁ … Eₙ` → the derivative of the exponential along all `E`, or the exponential itself.
    Exp,
    /// The same for the principal square root.
    Sqrt,
    /// `A, U, s, V`, and those three before truncation`; B` → a step of the derivative of `A = U·s·V`.
    Slope {
        /// Which step.
        step: Step,
        /// Of which decomposition.
        setting: Setting,
        /// It is the step's adjoint.
        adjoint: bool,
        /// That of the derivative which it is part of.
        order: u8,
        /// The function provably does not depend on the basis of the kept vectors, so multiplets may be wide.
        is_invariant: bool,
    },
    /// `x, y, f(x), f'(x) … f⁽ⁿ⁾(x); B₁ … Bₙ` → the derivative of the matrix function `f` at `diag(x)` along all `B`, by
    /// divided differences. `y` is a parameter of `f`, such as an exponent, and is not read.
    Divided {
        /// `n`
        order: u8,
    },
    /// `N; B` → `B`. The adjoint fails if the cotangent `B` depends on the basis `N` of a complement.
    AnyBasis {
        /// It is the adjoint.
        adjoint: bool,
    },
    /// `x, f(x)` → `f(x)`, if both are finite.
    Finite,
    /// `U` → 1 at the entry of each column that the gauge makes positive, and 0 elsewhere.
    Pivots,
    /// → 1 above the diagonal, ½ on it, and 0 below.
    Upper,
    /// → the same random numbers each time.
    Noise,
    /// `x` → `x`. It fails on NaN, which says that a derivative is wrong at a kink.
    Kink,
}

/// The decompositions `A = U·s·V` with a diagonal `s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// `U` and `V` are isometries, and `s` is not negative.
    Svd,
    /// `V` is `U†`, and `s` is real.
    Eigh,
    /// `V` has only the kept rows of `U⁻¹`. All three are complex.
    Eig,
}

/// Which value comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// The largest magnitude.
    Largest,
    /// The lowest real part.
    Lowest,
    /// The highest real part.
    Highest,
}

/// A decomposition, as its derivative needs to know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Setting {
    /// Which decomposition.
    pub kind: Kind,
    /// The bits of an `f64`: the width of the Lorentzian that stands for a gap, relative to the largest value.
    pub broadening: u64,
    /// The values of the largest magnitude are kept, so a tie in magnitude is a cut.
    pub by_magnitude: bool,
}

/// A linear map that depends on the values. A *multiplet* is a chain of values, each equal to the next to within rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// `B[i,j] / (s[j] - s[i])`, and 0 within multiplets.
    Gap,
    /// `B[i,j] / (s[j] + s[i])`
    Sum,
    /// `B` within multiplets, and 0 elsewhere.
    Block,
    /// Solves `Z·s - A·Z = B` outside the span of the kept vectors. For an SVD, `A` stands for `[0 A; A† 0]`.
    Outside,
    /// `A - U·s·V`, without cancellation. It takes no `B`.
    Remainder,
    /// Ones like `B`, unless rounding would spoil a second derivative. `B` is what [`Check::Gauge`] sees.
    Resolved,
    /// Ones like `A`, unless the norm of the remainder has a kink. It takes no `B`.
    Smooth,
    /// `B` itself, if the derivative exists.
    Guard(Check),
}

/// A condition for a derivative to exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Check {
    /// The cotangents of `s`, `U` and `V†`, one above the other, do not depend on a choice of basis.
    Gauge,
    /// The cotangent of the values, a row, is the same throughout each multiplet.
    Even,
    /// No two kept values are equal.
    Distinct,
}

impl Kind {
    const ALL: [Self; 3] = [Self::Svd, Self::Eigh, Self::Eig];

    fn name(self) -> &'static str {
        ["svd", "eigh", "eig"][self as usize]
    }
}

impl Routine {
    /// Every [`Routine::name`].
    pub const NAMES: [&str; 17] = [
        "svd",
        "eigh",
        "eig",
        "qr",
        "complement",
        "solve",
        "expm",
        "sqrtm",
        "slope",
        "divided",
        "any_basis",
        "finite",
        "pivots",
        "upper",
        "noise",
        "duals",
        "kink",
    ];

    /// What it is called in a printed program.
    pub fn name(self) -> &'static str {
        Self::NAMES[self.encode()[0] as usize]
    }

    /// What an error calls it.
    pub(crate) fn subject(self) -> String {
        match self {
            Self::Slope { setting, .. } => format!("the derivative of `{}`", setting.kind.name()),
            Self::Solve { of_qr: true } => "the derivative of `qr`, `lq` or a null space".into(),
            Self::Decompose { kind: Kind::Svd, .. } => "`svd` or `polar`".into(),
            Self::Duals => "`eig`".into(),
            Self::Solve { .. } => "`solve` or `inverse`".into(),
            Self::Qr => "`qr` or `lq`".into(),
            Self::AnyBasis { .. } => "the derivative of a null space or a full basis".into(),
            Self::Divided { .. } => "the derivative of a function of a diagonal tensor".into(),
            Self::Finite => "`inverse`, `expm` or `sqrtm` of a diagonal tensor".into(),
            Self::Kink => "the derivative at a kink".into(),
            _ => format!("`{}`", self.name()),
        }
    }

    /// The position of its name in [`Routine::NAMES`], and then its fields.
    pub fn encode(self) -> Vec<i64> {
        match self {
            Self::Decompose { kind, order, lifts, checks } => {
                vec![kind as i64, order as i64, lifts.into(), checks.into()]
            }
            Self::Qr => vec![3],
            Self::Complement => vec![4],
            Self::Solve { of_qr } => vec![5, of_qr.into()],
            Self::Exp => vec![6],
            Self::Sqrt => vec![7],
            Self::Slope { step, setting, adjoint, order, is_invariant } => {
                let step = Step::ALL.iter().take_while(|other| **other != step).count() as i64;
                let Setting { kind, broadening, by_magnitude } = setting;
                vec![
                    8,
                    step,
                    kind as i64,
                    broadening as i64,
                    by_magnitude.into(),
                    adjoint.into(),
                    order.into(),
                    is_invariant.into(),
                ]
            }
            Self::Divided { order } => vec![9, order.into()],
            Self::AnyBasis { adjoint } => vec![10, adjoint.into()],
            Self::Finite => vec![11],
            Self::Pivots => vec![12],
            Self::Upper => vec![13],
            Self::Noise => vec![14],
            Self::Duals => vec![15],
            Self::Kink => vec![16],
        }
    }

    /// The inverse of [`Routine::encode`].
    pub fn decode(words: &[i64]) -> Option<Self> {
        let kind = |word: i64| Kind::ALL.get(word as usize).copied();
        Some(match *words {
            [first @ 0..=2, order, lifts, checks] => Self::Decompose {
                kind: kind(first)?,
                order: *[Order::Largest, Order::Lowest, Order::Highest].get(order as usize)?,
                lifts: lifts != 0,
                checks: checks != 0,
            },
            [3] => Self::Qr,
            [4] => Self::Complement,
            [5, of_qr] => Self::Solve { of_qr: of_qr != 0 },
            [6] => Self::Exp,
            [7] => Self::Sqrt,
            [8, step, which, broadening, by_magnitude, adjoint, order, is_invariant] => Self::Slope {
                step: *Step::ALL.get(step as usize)?,
                order: order.try_into().ok()?,
                setting: Setting {
                    kind: kind(which)?,
                    broadening: broadening as u64,
                    by_magnitude: by_magnitude != 0,
                },
                adjoint: adjoint != 0,
                is_invariant: is_invariant != 0,
            },
            [9, order] => Self::Divided { order: order.try_into().ok()? },
            [10, adjoint] => Self::AnyBasis { adjoint: adjoint != 0 },
            [11] => Self::Finite,
            [12] => Self::Pivots,
            [13] => Self::Upper,
            [14] => Self::Noise,
            [15] => Self::Duals,
            [16] => Self::Kink,
            _ => return None,
        })
    }
}

impl Step {
    const ALL: [Self; 10] = [
        Self::Block,
        Self::Gap,
        Self::Sum,
        Self::Outside,
        Self::Remainder,
        Self::Guard(Check::Gauge),
        Self::Guard(Check::Even),
        Self::Guard(Check::Distinct),
        Self::Resolved,
        Self::Smooth,
    ];
}
