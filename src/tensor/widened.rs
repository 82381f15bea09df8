//! Tensors of `i64` that a file held as `bool` or as integers of 8 or 16 bits.
//!
//! They compute as `i64`, so that sums do not wrap around. But they remember their width, since NumPy lets such
//! integers meet a float without raising its precision.

use super::{Storage, Tensor};
use crate::Result;
use crate::role::Role;

pub(crate) struct Widened {
    /// A plain dense tensor.
    pub values: Tensor,
    /// Always [`Role::Widened`].
    pub role: Role,
}

impl Tensor {
    /// What `rearrange` makes of this tensor by moving or dropping elements, which stay as narrow as they were.
    pub(crate) fn keeping_width(&self, rearrange: impl FnOnce(&Self) -> Result<Self>) -> Result<Self> {
        match &self.0.storage {
            Storage::Widened(widened) => Ok(rearrange(&widened.values)?.in_role(&widened.role)),
            _ => rearrange(self),
        }
    }
}
