//! The same contractions through every interface: `cargo bench --bench interfaces [calls|shapes|memory|files]...`.

mod timing;

use std::hint::black_box;
use std::process::Command;
use std::time::{Duration, Instant};

use tensorhlo::ndarray::ArrayD;
use tensorhlo::{AsOperand, DType, Element, Tensor, c64, c128, einsum, jit, ncon, tensor};

use self::timing::median;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// `ncon`'s labels for each operand of an einsum string.
fn numbered(subscripts: &str) -> Vec<Vec<i32>> {
    let (operands, result) = subscripts.split_once("->").unwrap_or_default();
    let number = |label: char| result.find(label).map_or(label as i32, |axis| -1 - axis as i32);
    operands.split(',').map(|labels| labels.chars().map(number).collect()).collect()
}

/// Prints the times of one contraction, given as an einsum string and as the body of `tensor!`.
macro_rules! row {
    ($name:expr, $T:ty, $subscripts:expr, $($x:ident: $shape:expr),*; $($body:tt)*) => {{
        $(let $x = Tensor::random(<$T>::DTYPE, &$shape, 1)?;)*
        let (all, labels) = ([$(&$x),*], numbered($subscripts));
        let labelled = Vec::from_iter(all.iter().zip(&labels).map(|(x, labels)| x.at(labels)));
        let compiled = jit(|$($x: &Tensor),*| tensor!($($body)*));
        let times = [
            median(|| tensor!($($body)*))?,
            {
                $(let $x = $x.to_array::<$T>()?;)*
                median(|| tensor!($($body)*))?
            },
            {
                $(let $x: ArrayD<$T> = $x.view()?.t().as_standard_layout().into_owned().reversed_axes();)*
                median(|| tensor!($($body)*))?
            },
            median(|| compiled.call(($(&$x),*)))?,
            median(|| einsum($subscripts, &all))?,
            median(|| ncon(&labelled))?,
        ];
        println!("{:<16}{:<6}{}", $name, <$T>::DTYPE.to_string(), times.map(|time| format!("{time:>14.2}")).concat());
    }};
}

fn calls() -> Result<()> {
    let columns = ["Tensor", "ndarray", "column-major", "jit", "einsum", "ncon"];
    println!("{:<22}{}", "µs", columns.map(|name| format!("{name:>14}")).concat());
    row!("permute_5", f64, "cab->abc", x: [5; 3]; [a, b, c] := x[c, a, b]);
    row!("inner_5", f64, "abc,cab->", x: [5; 3], y: [5; 3]; x[a, b, c] * y[c, a, b]);
    row!("trace_rank7", f64, "liikjjm->lkm", x: [3, 2, 2, 3, 2, 2, 3]; [l, k, m] := x[l, i, i, k, j, j, m]);
    row!("matmul_8", f64, "ik,kj->ij", x: [8; 2], y: [8; 2]; [i, j] := x[i, k] * y[k, j]);
    typed::<f32>()?;
    typed::<f64>()?;
    typed::<c64>()?;
    typed::<c128>()
}

fn typed<T: Element>() -> Result<()> {
    for n in [4, 37] {
        let name = format!("pair_rank4_{n}");
        row!(name, T, "aebf,dfce->abcd", x: [n; 4], y: [n; 4]; [a, b, c, d] := x[a, e, b, f] * y[d, f, c, e]);
    }
    row!("skinny", T, "aebd,ce->dcba", x: [50; 4], y: [6, 50]; [d, c, b, a] := x[a, e, b, d] * y[c, e]);
    Ok(())
}

/// The resident memory of this process in MiB: now, or at its peak.
fn resident(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).ok_or("no such field")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// The effective Hamiltonian of two-site DMRG, once for each of 1,000 pairs of bonds from 8 to 128.
fn shapes() -> Result<()> {
    let w = Tensor::random(DType::F64, &[5, 5, 2, 2], 0)?;
    for round in 0..3 {
        let mut total = Duration::ZERO;
        for pair in (1000 * round..1000 * (round + 1)).map(|i| i * 4099 % (121 * 121)) {
            let (m, n) = (8 + pair / 121, 8 + pair % 121);
            let [l, x, r] =
                [&[m, 5, m][..], &[m, 2, 2, n], &[n, 5, n]].map(|shape| Tensor::random(DType::F64, shape, 1));
            let (l, x, r, start) = (l?, x?, r?, Instant::now());
            drop(black_box(
                tensor!([a, u, v, c] := l[a, p, b] * x[b, s, t, d] * w[p, q, u, s] * w[q, y, v, t] * r[c, y, d])?,
            ));
            total += start.elapsed();
        }
        println!("1,000 new shapes: {total:.2?}, then {:.0} MiB resident", resident("VmRSS:")?);
    }
    Ok(())
}

/// How far the peak of a contraction rises above its operands and its result.
fn memory() -> Result<()> {
    let x = Tensor::random(DType::F64, &[72; 4], 1)?;
    let (y, columns) = (Tensor::random(DType::F64, &[72; 3], 2)?, x.view::<f64>()?.reversed_axes());
    let mut results = Vec::new();
    for (name, x) in [("row-major", &x as &dyn AsOperand), ("column-major", &columns)] {
        std::fs::write("/proc/self/clear_refs", "5")?;
        let before = resident("VmRSS:")?;
        results.push(einsum("aebd,fce->dcbfa", &[x, &y.slice(tensorhlo::ndarray::s![..2, .., ..])?])?);
        let result = size_of_val(results[0].as_slice::<f64>()?) as f64 / f64::from(1 << 20);
        println!(
            "{name}: {:.1} MiB beside a result of {result:.0} MiB",
            resident("VmHWM:")? - before - result
        );
    }
    Ok(())
}

/// `code_hlo run` from a file of 1 GiB to another.
fn files() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |arguments: &[&str]| -> Result<Duration> {
        let (start, mut command) = (Instant::now(), Command::new(env!("CARGO_BIN_EXE_code_hlo")));
        let status = command.current_dir(&folder).arg("run").args(arguments).status()?;
        if status.success() { Ok(start.elapsed()) } else { Err("code_hlo failed".into()) }
    };
    run(&["--einsum=abc->abc", "f64[512,512,512]", "-o", "x.npy"])?;
    run(&["--einsum=ab->ab", "f64[512,512]", "-o", "m.npy"])?;
    println!("permute: {:.2?}", run(&["--einsum=abc->cab", "x.npy", "-o", "y.npy"])?);
    println!("contract: {:.2?}", run(&["--einsum=akc,bk->cba", "x.npy", "m.npy", "-o", "z.npy"])?);
    Ok(())
}

fn main() -> Result<()> {
    let chosen = Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with("--")));
    let all: [(_, fn() -> _); 4] =
        [("memory", memory), ("shapes", shapes), ("calls", calls), ("files", files)];
    all.into_iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.contains(&name.to_string()))
        .try_for_each(|(_, run)| run())
}
