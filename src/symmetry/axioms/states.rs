//! Checks that Clebsch-Gordan tensors are isometries, and that they give the F and R symbols.

use ndarray::{Array3, Array4, Axis};

use super::equations::{Check, Checker, Stop, if_stated, is_close};
use crate::symmetry::Braiding;
use crate::symmetry::rules::state_count;
use crate::types::c128;

impl Checker<'_> {
    pub fn states(&mut self, vertex: [i32; 3]) -> Check {
        let tensor = self.tensor(vertex)?;
        for (first, column) in tensor.axis_iter(Axis(2)).enumerate() {
            for (second, other) in tensor.axis_iter(Axis(2)).enumerate() {
                let overlap: c128 = column.iter().zip(&other).map(|(x, y)| x.conj() * y).sum();
                let is_orthonormal = is_close(overlap, f64::from(first == second));
                self.require(is_orthonormal, "the Clebsch-Gordan tensor is not an isometry", &vertex)?;
            }
        }
        if vertex[..2].contains(&0) {
            let is_identity = tensor.indexed_iter().all(|((i, j, k), x)| is_close(*x, f64::from(i + j == k)));
            self.require(
                is_identity,
                "the Clebsch-Gordan tensor with the vacuum is not the identity",
                &vertex,
            )?;
        }
        if_stated(self.gives_r(vertex, &tensor))?;
        if_stated(self.gives_f(vertex, &tensor))
    }

    fn tensor(&mut self, vertex: [i32; 3]) -> Check<Array3<c128>> {
        self.allows(vertex)?;
        let elements = self.rules.clebsch_gordan(vertex).ok_or(Stop::Undefined)?;
        let shape = vertex.map(|a| state_count(self.rules, a));
        let tensor = Array3::from_shape_vec(shape, elements).ok();
        self.require(
            tensor.is_some(),
            &format!("the Clebsch-Gordan tensor has not the shape {shape:?}"),
            &vertex,
        )?;
        tensor.ok_or(Stop::Undefined)
    }

    /// `C(a,b,c)[i,j,k] = R(a,b,c) C(b,a,c)[j,i,k]`, for fermions up to a sign.
    fn gives_r(&mut self, [a, b, c]: [i32; 3], tensor: &Array3<c128>) -> Check {
        let signs: &[f64] = match self.rules.braiding() {
            Braiding::Bosonic => &[1.0],
            Braiding::Fermionic => &[1.0, -1.0],
            Braiding::Anyonic => return Ok(()),
        };
        let factor = self.r([a, b, c])?;
        let exchanged = self.tensor([b, a, c])?.permuted_axes([1, 0, 2]);
        let agrees = |sign: &f64| tensor.iter().zip(&exchanged).all(|(x, y)| is_close(*x, sign * factor * y));
        self.require(
            signs.iter().any(agrees),
            "the Clebsch-Gordan tensors do not give the R symbol",
            &[a, b, c],
        )
    }

    /// With a further leg `c`: `C(a,b,e) C(e,c,d) = Σ_f F(a,b,c,d; e,f) C(b,c,f) C(a,f,d)`.
    fn gives_f(&mut self, [a, b, e]: [i32; 3], tensor: &Array3<c128>) -> Check {
        let c = self.probe(b);
        for &d in self.fuse(e, c).iter() {
            let outer = self.tensor([e, c, d])?;
            let shape = [a, b, c, d].map(|sector| state_count(self.rules, sector));
            let mut difference = Array4::from_shape_fn(shape, |(i, j, k, l)| {
                (0..outer.dim().0).map(|line| tensor[[i, j, line]] * outer[[line, k, l]]).sum::<c128>()
            });
            for f in self.right_lines([a, b, c, d])? {
                let share = self.f([a, b, c, d, e, f])?;
                let inner = self.tensor([b, c, f])?;
                let outer = self.tensor([a, f, d])?;
                for ((i, j, k, l), rest) in difference.indexed_iter_mut() {
                    let tree: c128 =
                        (0..inner.dim().2).map(|line| inner[[j, k, line]] * outer[[i, line, l]]).sum();
                    *rest -= share * tree;
                }
            }
            let agrees = difference.iter().all(|rest| is_close(*rest, 0.0));
            self.require(agrees, "the Clebsch-Gordan tensors do not give the F symbols", &[a, b, c, d])?;
        }
        Ok(())
    }
}
