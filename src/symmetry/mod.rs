//! Symmetries, the spaces that they grade, and the block structure of a tensor on such spaces.
//!
//! ```
//! use tensorhlo::symmetry::{SU2, Space, Structure};
//! use tensorhlo::{DType, tensor};
//!
//! let (bond, site) = (Space::new(SU2, [(0, 4), (1, 3), (2, 2)])?, Space::new(SU2, [(1, 1)])?);
//! let a = Structure::new([&bond, &site], [&bond])?.random(DType::F64, 0)?;
//! let density = tensor!([s; t] := a[l s; r] * conj(a[l t; r]))?;
//! assert_eq!(density.structure().unwrap().to_string(), "SU2(1/2 => 1) ← SU2(1/2 => 1)");
//! # Ok::<(), tensorhlo::Error>(())
//! ```

mod axioms;
mod moves;
mod product;
mod rules;
mod sector;
mod space;
mod structure;
mod su2;
mod text;
mod transformer;
mod trees;

pub(crate) use self::moves::Move;
pub use self::product::Symmetry;
pub use self::rules::{Braiding, FermionParity, Fibonacci, FusionRules, Ising, Trivial, U1, Zn};
pub use self::sector::Sector;
pub use self::space::Space;
pub use self::structure::Structure;
pub use self::su2::SU2;
pub(crate) use self::transformer::Transformer;
pub(crate) use self::trees::{Pair, Tree};
