//! Factorizations of random matrices: `cargo bench --bench factorizations [OPERATION:TYPE[ROWS,COLUMNS]]...`.
//!
//! The operations are `svd`, `eigh`, `qr`, and `tenth`, an SVD that keeps a tenth of the values.

mod timing;

use tensorhlo::linalg::{self, Truncation};
use tensorhlo::{Error, Result, Tensor, Type, tensor};

use self::timing::median;

/// The microseconds of the plain function and of `tensor!`, the second only where calls are short.
fn time(operation: &str, ty: &Type) -> Result<(f64, Option<f64>)> {
    let mut a = Tensor::random(ty.dtype(), ty.shape(), 1)?;
    if operation == "eigh" {
        a = tensor!([i, j] := a[i, j] + conj(a[j, i]))?;
    }
    let rank = ty.shape().iter().min().unwrap_or(&0) / 10;
    let function = median(|| match operation {
        "svd" => linalg::svd(&a).map(drop),
        "tenth" => linalg::svd_trunc(&a, &Truncation::rank(rank)).map(drop),
        "eigh" => linalg::eigh(&a).map(drop),
        "qr" => linalg::qr(&a).map(drop),
        _ => Err(Error::Argument(format!("unknown operation `{operation}`"))),
    })?;
    let by_macro = || match operation {
        "svd" => tensor!(u[i, k], s[k, l], v[l, j] := svd(a[i, j])).map(drop),
        "tenth" => tensor!(u[i, k], s[k, l], v[l, j] := svd(a[i, j]; rank = rank, rtol = 1e-12)).map(drop),
        "eigh" => tensor!(d[k, l], v[i, k] := eigh(a[i, j])).map(drop),
        _ => tensor!(q[i, k], r[k, j] := qr(a[i, j])).map(drop),
    };
    Ok((function, (function < 2e5).then(|| median(by_macro)).transpose()?))
}

fn main() -> Result<()> {
    let mut cases = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    if cases.is_empty() {
        for (operation, dtype) in
            ["svd", "tenth", "eigh", "qr"].into_iter().flat_map(|name| [(name, "f64"), (name, "c128")])
        {
            cases.extend((4..12).map(|power| format!("{operation}:{dtype}[{0},{0}]", 1 << power)));
        }
    }
    println!("{:<28}{:>14}{:>14}", "µs", "function", "tensor!");
    for case in cases {
        let (operation, ty) = case.split_once(':').unwrap_or_default();
        let (function, by_macro) = time(operation, &ty.parse()?)?;
        println!(
            "{case:<28}{function:>14.1}{:>14}",
            by_macro.map_or("-".into(), |time| format!("{time:.1}"))
        );
    }
    Ok(())
}
