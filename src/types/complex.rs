//! The elementary functions of a complex number, from real arithmetic.
//!
//! No intermediate leaves the range unless the result does. Branch cuts, signed zeros, infinities and NaN are as
//! in Annex G of C99. Throughout, `z = x + iy`.

use num_complex::Complex;

use super::Real;

/// Whole exponents with up to this many bits are taken by repeated squaring, which is exact on small whole numbers.
const SQUARINGS: i32 = 7;

/// From here on, `tanh(x)` rounds to 1 in every type.
const TANH_IS_ONE: f64 = 22.0;

/// `numerator / divisor`, by Smith's method with the scaling of Baudin and Smith, "A robust complex division in
/// Scilab" (2012).
#[inline]
pub(crate) fn divide<R: Real>(numerator: Complex<R>, divisor: Complex<R>) -> Complex<R> {
    // Multiplying both by -i makes the divisor's real part the larger one.
    let is_steep = divisor.re.abs().is_less(divisor.im.abs());
    let numerator = R::branch(is_steep, || times_minus_i(numerator), || numerator);
    let divisor = R::branch(is_steep, || times_minus_i(divisor), || divisor);
    let by_parts = || Complex::new(numerator.re / divisor.re, numerator.im / divisor.re);
    let by_smith = || {
        let numerator_scale = scale_into_range(numerator);
        let divisor_scale = scale_into_range(divisor);
        let Complex { re: a, im: b } = scaled(numerator, numerator_scale);
        let Complex { re: c, im: d } = scaled(divisor, divisor_scale);
        let ratio = d / c;
        let has_underflowed = ratio.abs().is_below(c.limits().least);
        let times_ratio = |part: R| R::select(has_underflowed, d * (part / c), part * ratio);
        let denominator = c + d * ratio;
        let quotient = Complex::new((a + times_ratio(b)) / denominator, (b - times_ratio(a)) / denominator);
        scaled(quotient, divisor_scale / numerator_scale)
    };
    let vanishes = is_infinite(divisor) & is_finite(numerator);
    R::branch(divisor.im.is_zero(), by_parts, || R::branch(vanishes, || constant(divisor, 0.0), by_smith))
}

/// `z / |z|`, and 0 at 0.
pub(crate) fn sign<R: Real>(z: Complex<R>) -> Complex<R> {
    let Complex { re: x, im: y } = scaled(z, scale_into_range(z));
    let size = x.hypot(y);
    let size = size.replaced(size.is_zero(), 1.0);
    // One infinite part gives the direction. Two give none.
    let unit = |part: R, other: R| {
        let of_infinite = part.constant(1.0).replaced(other.is_infinite(), f64::NAN).times_sign_of(part);
        R::select(part.is_infinite(), of_infinite, (part / size).replaced(other.is_infinite(), 0.0))
    };
    Complex::new(unit(x, y), unit(y, x))
}

/// With `t = √((|x| + |z|)/2)`, the parts have the sizes `t` and `|y|/2t`, in which nothing cancels.
pub(crate) fn sqrt<R: Real>(z: Complex<R>) -> Complex<R> {
    let Complex { re: x, im: y } = z;
    let scale = scale_into_range(z);
    let inside = scaled(z, scale);
    let mean = (inside.re.abs() + inside.re.hypot(inside.im)) * x.constant(0.5);
    let larger = mean.sqrt() / scale.sqrt();
    let smaller = (y.abs() / (larger + larger)).replaced(larger.is_zero(), 0.0);
    let is_left = x.is_below(0.0);
    let re = R::select(is_left, smaller, larger).replaced(y.is_infinite(), f64::INFINITY);
    let im = R::select(is_left, larger, smaller).replaced(y.is_infinite(), f64::INFINITY);
    Complex::new(re, im.times_sign_of(y))
}

/// `eˣ·(cos y + i sin y)`
pub(crate) fn exp<R: Real>(z: Complex<R>) -> Complex<R> {
    let Complex { re: x, im: y } = z;
    // Where eˣ overflows, its product with a small sine need not. There it is applied as two roots.
    let is_large = x.is_above(x.limits().largest_exponent());
    let first = R::select(is_large, x * x.constant(0.5), x).exp();
    let second = first.replaced(!is_large, 1.0);
    let has_no_phase = x.is_infinite() & !y.is_finite();
    let re = y.cos().replaced(has_no_phase, 1.0) * first * second;
    let im = y.sin().replaced(has_no_phase & x.is_below(0.0), 0.0) * first * second;
    Complex::new(re, R::select(y.is_zero(), y, im))
}

/// `ln|z| + i·arg z`
pub(crate) fn log<R: Real>(z: Complex<R>) -> Complex<R> {
    let Complex { re: x, im: y } = z;
    let angle = y.atan2(x);
    let size = larger_part(z);
    let near_the_circle = || Complex::new(square_minus_one(z).ln_1p() * x.constant(0.5), angle);
    let elsewhere = || {
        let scale = scale_into_range(z);
        let inside = scaled(z, scale);
        Complex::new(inside.re.hypot(inside.im).ln() - scale.ln(), angle)
    };
    R::branch(size.is_above(0.5) & size.is_below(1.5), near_the_circle, elsewhere)
}

/// `x² + y² - 1` without cancellation, for parts below 1.5. Each part is cut into a head and a tail of half its
/// digits, whose products are exact.
fn square_minus_one<R: Real>(z: Complex<R>) -> R {
    let grid = 2f64.powi(z.re.limits().digits / 2);
    let head =
        |part: R| (part * part.constant(grid) + part.constant(0.5)).floor() * part.constant(grid.recip());
    // The sums below are exact if the larger part comes first.
    let z = R::branch(z.re.abs().is_less(z.im.abs()), || times_i(z), || z);
    let heads = Complex::new(head(z.re), head(z.im));
    let tails = Complex::new(z.re - heads.re, z.im - heads.im);
    let of_heads = (heads.re * heads.re - z.re.constant(1.0)) + heads.im * heads.im;
    let with_mixed = (of_heads + (heads.re + heads.re) * tails.re) + (heads.im + heads.im) * tails.im;
    with_mixed + (tails.re * tails.re + tails.im * tails.im)
}

/// The principal value, `exp(w·log z)`.
pub(crate) fn power<R: Real>(z: Complex<R>, w: Complex<R>) -> Complex<R> {
    let is_whole = w.im.is_zero() & w.re.floor().equals(w.re) & w.re.abs().is_below(2f64.powi(SQUARINGS));
    let product = R::branch(is_whole, || whole_power(z, w.re.abs()), || constant(z, f64::NAN));
    let is_usable = is_finite(product) & larger_part(product).is_above(z.re.limits().least);
    let by_squaring = || R::branch(w.re.is_below(0.0), || divide(constant(z, 1.0), product), || product);
    R::branch(is_usable, by_squaring, || polar_power(z, w))
}

fn whole_power<R: Real>(z: Complex<R>, mut exponent: R) -> Complex<R> {
    let mut power = constant(z, 1.0);
    for bit in (0..SQUARINGS).rev().map(|position| 2f64.powi(position)) {
        let is_set = !exponent.is_below(bit);
        let square = multiply(power, power);
        power = R::branch(is_set, || multiply(square, z), || square);
        exponent = R::select(is_set, exponent - exponent.constant(bit), exponent);
    }
    power
}

/// For `w = a + ib` and `z = r·e^(iθ)`, the size is `rᵃ·e^(-bθ)` and the phase is `aθ + b·ln r`.
fn polar_power<R: Real>(z: Complex<R>, w: Complex<R>) -> Complex<R> {
    let Complex { re: a, im: b } = w;
    let Complex { re: log_radius, im: angle } = log(z);
    let phase = times_or_zero(a, angle) + times_or_zero(b, log_radius);
    let damping = -times_or_zero(b, angle);
    let scale = scale_into_range(z);
    let inside = scaled(z, scale);
    let size = inside.re.hypot(inside.im).powf(a) * scale.powf(-a) * damping.exp();
    // An exponential magnifies the rounding of a large logarithm, and a power that of a radius near 1.
    let is_in_range = size.is_above(a.limits().least) & size.is_finite();
    let suits_power = is_in_range & (log_radius.abs().is_above(1.0) | z.im.is_zero());
    R::branch(
        suits_power,
        || Complex::new(size * phase.cos(), size * phase.sin()),
        || exp(Complex::new(times_or_zero(a, log_radius) + damping, phase)),
    )
}

/// `sinh x·cos y + i cosh x·sin y`
pub(crate) fn sinh<R: Real>(z: Complex<R>) -> Complex<R> {
    let Complex { re: x, im: y } = z;
    let Hyperbolic { sinh, cosh, factor } = Hyperbolic::of(x);
    let has_no_phase = (x.is_infinite() | x.is_zero()) & !y.is_finite();
    let re = sinh * y.cos().replaced(has_no_phase, 1.0) * factor;
    let im = cosh * y.sin() * factor;
    Complex::new(re, R::select(y.is_zero(), y, im))
}

/// `cosh x·cos y + i sinh x·sin y`
pub(crate) fn cosh<R: Real>(z: Complex<R>) -> Complex<R> {
    let Complex { re: x, im: y } = z;
    let Hyperbolic { sinh, cosh, factor } = Hyperbolic::of(x);
    let re = cosh * y.cos().replaced(x.is_infinite() & !y.is_finite(), 1.0) * factor;
    let im = sinh * y.sin().replaced(x.is_zero() & !y.is_finite(), 0.0) * factor;
    Complex::new(re, R::select(y.is_zero(), y.times_sign_of(x), im))
}

/// `sinh x` and `cosh x`, each without a common `factor` that keeps it from overflowing.
struct Hyperbolic<R> {
    sinh: R,
    cosh: R,
    factor: R,
}

impl<R: Real> Hyperbolic<R> {
    fn of(x: R) -> Self {
        let is_large = x.abs().is_above(x.limits().largest_exponent());
        let root = (x.abs() * x.constant(0.5)).exp();
        let half_root = root * x.constant(0.5);
        Self {
            sinh: R::select(is_large, half_root.times_sign_of(x), x.sinh()),
            cosh: R::select(is_large, half_root, x.cosh()),
            factor: root.replaced(!is_large, 1.0),
        }
    }
}

/// `(sinh x·cosh x + i sin y·cos y) / (sinh²x + cos²y)`, whose denominator does not cancel near the poles.
pub(crate) fn tanh<R: Real>(z: Complex<R>) -> Complex<R> {
    let Complex { re: x, im: y } = z;
    let cos = y.cos();
    let sin_cos = y.sin() * cos;
    let far_out = || {
        // The denominator is e^(2|x|)/4 here.
        let decay = (-x.abs()).exp();
        let re = x.constant(1.0).times_sign_of(x).replaced(x.is_finite() & !y.is_finite(), f64::NAN);
        let im = (sin_cos * x.constant(4.0)).replaced(x.is_infinite() & !y.is_finite(), 0.0) * decay * decay;
        Complex::new(re, im)
    };
    let near_the_axis = || {
        let sinh = x.sinh();
        let denominator = sinh * sinh + cos * cos;
        let re = R::select(x.is_zero(), x, sinh * x.cosh() / denominator);
        Complex::new(re, R::select(y.is_zero(), y, sin_cos / denominator))
    };
    R::branch(x.abs().is_above(TANH_IS_ONE), far_out, near_the_axis)
}

/// `1 / cosh z`
pub(crate) fn sech<R: Real>(z: Complex<R>) -> Complex<R> {
    divide(constant(z, 1.0), cosh(z))
}

/// `-i·sinh(iz)`
pub(crate) fn sin<R: Real>(z: Complex<R>) -> Complex<R> {
    times_minus_i(sinh(times_i(z)))
}

/// `cosh(iz)`
pub(crate) fn cos<R: Real>(z: Complex<R>) -> Complex<R> {
    cosh(times_i(z))
}

/// `-i·tanh(iz)`
pub(crate) fn tan<R: Real>(z: Complex<R>) -> Complex<R> {
    times_minus_i(tanh(times_i(z)))
}

/// A power of four, and mostly 1. Times that, the larger part of `z` is far from subnormal, and sums of a few
/// parts do not overflow.
#[inline(always)]
fn scale_into_range<R: Real>(z: Complex<R>) -> R {
    let size = larger_part(z);
    let limits = size.limits();
    let lift = 4f64.powi(limits.digits);
    let is_tiny = size.is_below(limits.least * lift);
    size.constant(1.0).replaced(size.is_above(limits.largest / 4.0), 0.25).replaced(is_tiny, lift)
}

#[inline(always)]
fn larger_part<R: Real>(z: Complex<R>) -> R {
    R::select(z.re.abs().is_less(z.im.abs()), z.im.abs(), z.re.abs())
}

/// `factor · other`, where a factor of 0 outweighs an infinity.
fn times_or_zero<R: Real>(factor: R, other: R) -> R {
    factor * other.replaced(factor.is_zero() & !other.is_finite(), 0.0)
}

#[inline(always)]
fn is_finite<R: Real>(z: Complex<R>) -> R::Condition {
    z.re.is_finite() & z.im.is_finite()
}

#[inline(always)]
fn is_infinite<R: Real>(z: Complex<R>) -> R::Condition {
    z.re.is_infinite() | z.im.is_infinite()
}

#[inline(always)]
fn constant<R: Real>(like: Complex<R>, value: f64) -> Complex<R> {
    Complex::new(like.re.constant(value), like.re.constant(0.0))
}

#[inline(always)]
fn scaled<R: Real>(z: Complex<R>, factor: R) -> Complex<R> {
    Complex::new(z.re * factor, z.im * factor)
}

fn multiply<R: Real>(z: Complex<R>, w: Complex<R>) -> Complex<R> {
    Complex::new(z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re)
}

fn times_i<R: Real>(z: Complex<R>) -> Complex<R> {
    Complex::new(-z.im, z.re)
}

#[inline(always)]
fn times_minus_i<R: Real>(z: Complex<R>) -> Complex<R> {
    Complex::new(z.im, -z.re)
}
