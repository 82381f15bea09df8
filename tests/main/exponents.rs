//! Split exponents give the right value, or an error where one exponent for a tensor cannot serve.

use std::f64::consts::{LN_10, LOG10_2};

use tensorhlo::{AsOperand, DType, Engine, Result, Tensor};

use crate::support::{Operands, engines, fault, filled, options, program_with, real, values};

/// The decimal logarithm of the first element of the result.
fn log10(source: &str, operands: &Operands, limit: Option<u64>, engine: Engine) -> Result<f64> {
    let options =
        options(|o| (o.split_exponent, o.memory_limit, o.search_seconds) = (true, limit, Some(0.001)));
    let program = program_with(source, operands, &options)?;
    assert_eq!(program.cost().slices > 1.0, limit.is_some());
    let results = program.load(engine)?.run(&Vec::from_iter(operands.iter().map(|(_, operand)| *operand)))?;
    Ok(values(&results[0])[0].norm().log10() + results[1].item::<f64>()?)
}

#[track_caller]
fn gives(source: &str, operands: &Operands, expected: f64) {
    for engine in engines() {
        let found = log10(source, operands, None, engine).unwrap();
        let is_right = found == expected || (found - expected).abs() <= 2e-15 * expected.abs().max(1.0);
        assert!(is_right, "{source} on {engine:?}: {found}, not {expected}");
    }
}

#[track_caller]
fn is_refused(source: &str, operands: &Operands) {
    for engine in engines() {
        let message = fault(log10(source, operands, None, engine));
        assert!(message.contains("one exponent for each tensor cannot serve"), "{source}: {message}");
    }
}

#[test]
pub fn small_elements_that_meet_large_ones_count() {
    let (a, b) = (real(&[2], &[1e200, 1e-200]), real(&[2], &[1e-200, 1e200]));
    gives("s = a[i]*b[i]", &[("a", &a), ("b", &b)], LOG10_2);
    gives("s = sum(i; (a[i]*b[i])*(a[i]*b[i]))", &[("a", &a), ("b", &b)], LOG10_2);
    gives("s = sum(i; b[i]/a[i])", &[("a", &real(&[2], &[1e-200, 1.0])), ("b", &a)], 400.0);
    gives("s = sum(i; log(a[i])^2)", &[("a", &a)], (2.0 * (200.0 * LN_10).powi(2)).log10());
    let (large, small) = (2f32.powi(100), 2f32.powi(-100));
    let [a, b] = [[large, small], [small, large]].map(|x| Tensor::from_slice(&[2], &x).unwrap());
    gives("s = a[i]*b[i]", &[("a", &a), ("b", &b)], LOG10_2);
}

#[test]
pub fn a_loss_that_decides_the_result_is_an_error() {
    let (a, b) = (real(&[2], &[1e300, 1e-300]), real(&[2], &[1e-300, 1e300]));
    let second = real(&[2], &[0.0, 1.0]);
    let operands: [(_, &dyn AsOperand); 3] = [("a", &a), ("b", &b), ("e", &second)];
    is_refused("s = a[i]*b[i]", &operands);
    is_refused("s = log(a[i]*e[i])", &operands);
    is_refused("s = sum(i; sign(a[i]))", &operands);
    is_refused("t[i] := 1e-300*e[i]; u[i] := 1e300*(e[i] - ones(2)[i])^2; s = (t[i] + u[i])*e[i]", &operands);
    is_refused("s = (1e-10*e[i]*e[i])^100", &operands);
    is_refused("s = cosh(1000*e[i]*e[i])", &operands);
    let (a, b) = (real(&[3], &[1e300, 1e-300, -1e-300]), real(&[3], &[0.0, 1e300, -1e300]));
    is_refused("s = a[i]*b[i]", &[("a", &a), ("b", &b)]);
}

#[test]
fn a_loss_that_does_not_matter_and_a_true_zero_are_no_errors() {
    let a = real(&[2], &[1e300, 1e-300]);
    gives("s = a[i]*a[i]", &[("a", &a)], 600.0);
    gives("s = log(a[i]*a[i])", &[("a", &a)], (600.0 * LN_10).log10());
    gives("y[j] := a[j]/(a[i]*a[i])", &[("a", &a)], -300.0);
    // The bound on the loss doubts this one, since it does not know which element the others pick.
    let (pick, rest) = (real(&[2], &[1e-200, 0.0]), real(&[2], &[1e-100, 1e100]));
    let source = "t[i] := a[i]*r[i]; u[i] := t[i]*p[i]; v[i] := u[i]*r[i]; w[i] := v[i]*r[i]; s = w[i]*r[i]";
    gives(source, &[("a", &a), ("p", &pick), ("r", &rest)], -300.0);
    let (x, y) = (real(&[2], &[1.0, 2.0]), real(&[2], &[2.0, -1.0]));
    gives("s = x[i]*y[i]", &[("x", &x), ("y", &y)], f64::NEG_INFINITY);
    gives("s = (x[i]*y[i])*(x[j]*x[j]) + 1e-300*x[k]*x[k]*1e-5", &[("x", &x), ("y", &y)], 5e-305f64.log10());
}

#[test]
fn a_loss_below_what_a_mantissa_holds_is_an_error() {
    let (a, b) = (real(&[2], &[1e200, 1e-200]), real(&[2], &[1e-200, 1e200]));
    is_refused("s = a[i]^2*b[i]^2", &[("a", &a), ("b", &b)]);
    is_refused("p[i] := a[i]*a[i]; q[i] := b[i]*b[i]; s = p[i]*q[i]", &[("a", &a), ("b", &b)]);
    is_refused("s = exp(x[i])*exp(-x[i])", &[("x", &real(&[2], &[800.0, -800.0]))]);
}

#[test]
fn a_frustrated_triangle_is_right_or_refused() {
    let source = "W[a,b] := exp(-β*J[a,b]); Z = W[a,b]*W[b,c]*W[c,a]";
    let couplings = [1.0, -1.0, -1.0, 1.0];
    let double = real(&[2, 2], &couplings);
    let single = Tensor::from_slice(&[2, 2], &couplings.map(|j| j as f32)).unwrap();
    // Z = 6·exp(β) + 2·exp(-3β)
    gives(source, &[("J", &double), ("β", &400.0)], 6f64.log10() + 400.0 / LN_10);
    is_refused(source, &[("J", &double), ("β", &800.0)]);
    is_refused(source, &[("J", &double), ("β", &1e6)]);
    is_refused(source, &[("J", &single), ("β", &1000.0)]);
    // Without frustration, the weights that are lost do not matter.
    gives(source, &[("J", &double), ("β", &-800.0)], LOG10_2 + 2400.0 / LN_10);
}

#[test]
fn underflow_in_a_matrix_exponential_is_an_error_if_it_matters() {
    let (wide, second) = (real(&[2, 2], &[0.0, 0.0, 0.0, -2000.0]), real(&[2], &[0.0, 1.0]));
    let operands: [(_, &dyn AsOperand); 2] = [("A", &wide), ("e", &second)];
    is_refused("E[a,b] := expm(A[a,b]); s = E[a,b]*e[a]*e[b]", &operands);
    gives("E[a,b] := expm(A[a,b]); s = E[a,a]", &[("A", &wide)], 0.0);
    let low = real(&[2, 2], &[-2000.0, 0.0, 0.0, -2000.0]);
    is_refused("E[a,b] := expm(A[a,b]); s = E[a,a]", &[("A", &low)]);
}

#[test]
fn an_element_lost_at_a_pole_is_an_error() {
    let a = real(&[2], &[1e200, 1e-150]);
    is_refused("s = sum(i; log(a[i]*a[i]))", &[("a", &a)]);
    is_refused("s = sum(i; 1/(a[i]*a[i]))", &[("a", &a)]);
    is_refused("s = sum(i; exp(x[i])^(-0.5))", &[("x", &real(&[2], &[1.0, -2000.0]))]);
}

#[test]
fn a_true_zero_beside_a_loss_is_no_error() {
    let (a, b) = (real(&[4], &[1e300, 1e-300, 0.0, 0.0]), real(&[4], &[0.0, 0.0, 1e200, 1e-200]));
    let zeros = real(&[4], &[0.0; 4]);
    for source in ["s = a[i]*b[i]", "s = a[i]^2*b[i]^2", "p[i] := a[i] - 2*a[i]*a[i]; s = p[i]*b[i]"] {
        gives(source, &[("a", &a), ("b", &b)], f64::NEG_INFINITY);
        gives(source, &[("a", &a), ("b", &zeros)], f64::NEG_INFINITY);
    }
}

#[test]
fn exponentials_and_half_precision_leave_their_range() {
    let x = real(&[2], &[2000.0, 1999.0]);
    let factor = (1.0 + (-1f64).exp()).log10();
    gives("s = sum(i; exp(x[i]))", &[("x", &x)], 2000.0 / LN_10 + factor);
    gives("s = sum(i; exp(-x[i]))", &[("x", &x)], -1999.0 / LN_10 + factor);
    gives("s = x[i]*x[i]", &[("x", &filled(DType::F16, &[4], 1024.0))], 22.0 * LOG10_2);
}

/// The Ising model on a square grid, with a matrix `exp(±β·s·t)` on each bond.
struct Grid {
    side: usize,
    /// The two sites of each bond, and its coupling.
    bonds: Vec<([usize; 2], f64)>,
}

impl Grid {
    fn new(side: usize, mut coupling: impl FnMut() -> f64) -> Self {
        let across = (0..side * side).filter(|site| site % side > 0).map(|site| [site - 1, site]);
        let down = (side..side * side).map(|site| [site - side, site]);
        Self { side, bonds: across.chain(down).map(|sites| (sites, coupling())).collect() }
    }

    fn log10_by_contraction(&self, limit: Option<u64>, engine: Engine) -> Result<f64> {
        let beta = self.bonds[0].1.abs();
        let weights = |j: f64| real(&[2, 2], &[j.exp(), (-j).exp(), (-j).exp(), j.exp()]);
        let factor =
            |([a, b], j): &([usize; 2], f64)| format!("{}[s{a},s{b}]", if *j > 0.0 { "F" } else { "A" });
        let spins = Vec::from_iter((0..self.side * self.side).map(|site| format!("s{site}"))).join(" ");
        let source = format!("Z = sum({spins}; {})", Vec::from_iter(self.bonds.iter().map(factor)).join("*"));
        log10(&source, &[("F", &weights(beta)), ("A", &weights(-beta))], limit, engine)
    }

    /// Adds one spin at a time to the logarithms of the weights of the last `side` spins.
    fn log10_by_transfer(&self) -> f64 {
        let log_sum = |a: f64, b: f64| a.max(b) + (-(a - b).abs()).exp().ln_1p();
        let mut logs = vec![-(self.side as f64) * 2f64.ln(); 1 << self.side];
        for site in 0..self.side * self.side {
            let own = 1 << (site % self.side);
            let bonds = Vec::from_iter(self.bonds.iter().filter(|([_, later], _)| *later == site));
            let weight = |old: usize, new: usize| {
                let is_aligned = |other: usize| (old >> (other % self.side) & 1 == 1) == (new & own != 0);
                let energies = bonds.iter().map(|([other, _], j)| if is_aligned(*other) { *j } else { -j });
                logs[old] + energies.sum::<f64>()
            };
            logs =
                (0..logs.len()).map(|new| log_sum(weight(new & !own, new), weight(new | own, new))).collect();
        }
        logs.into_iter().reduce(log_sum).unwrap() / LN_10
    }
}

#[test]
fn a_cold_ising_grid_is_right_or_refused() {
    for (beta, is_glass) in [(300.0, false), (0.4, true), (40.0, true), (150.0, true), (300.0, true)] {
        let mut rng = fastrand::Rng::with_seed(1);
        let grid = Grid::new(7, || if is_glass && rng.bool() { -beta } else { beta });
        for limit in [None, Some(2048)] {
            match grid.log10_by_contraction(limit, Engine::Direct) {
                Ok(found) => {
                    assert!((found / grid.log10_by_transfer() - 1.0).abs() < 1e-13, "{beta}: {found}")
                }
                Err(error) => {
                    assert!(
                        is_glass && beta > 100.0 && error.to_string().contains("one exponent"),
                        "{error}"
                    );
                }
            }
        }
    }
}
