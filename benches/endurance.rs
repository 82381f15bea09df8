//! The resident memory during a million calls and 30,000 shapes: `cargo bench --bench endurance`.

use tensorhlo::{DType, Engine, Result, Target, Tensor, gradient, tensor};

fn resident_mebibytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux has it");
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).expect("it is listed");
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().expect("it is in KiB") >> 10
}

fn watch(title: &str, count: usize, mut step: impl FnMut(usize) -> Result<Tensor>) -> Result<()> {
    print!("{title:<40}");
    for k in 1..=count {
        step(k)?.wait()?;
        if k % (count / 5) == 0 {
            print!("{:>6}", resident_mebibytes());
        }
    }
    println!(" MiB");
    Ok(())
}

fn main() -> Result<()> {
    let x = Tensor::random(DType::F64, &[6, 6], 0)?;
    let shaped = |k: usize| Tensor::zeros(DType::F64, &[1 + k % 32, 1 + k / 32 % 32, 1 + k / 1024]);
    let square = |x: &Tensor| tensor!([i, l] := x[i, j, k] * x[l, j, k]);
    for engine in [Engine::Direct, Engine::Pjrt(Target::Cpu), Engine::Device("xla".parse()?)] {
        engine.scope(|| {
            watch(
                &format!("1,000,000 calls on {engine:?}"),
                1_000_000,
                |_| tensor!([i, j] := x[i, k] * x[k, j]),
            )
        })?;
    }
    watch("30,000 shapes", 30_000, |k| square(&shaped(k)?))?;
    watch("10,000 shapes of a gradient", 10_000, |k| {
        gradient(|x: &Tensor| square(x)?.sum(), shaped(k)?, ())
    })?;
    Engine::Pjrt(Target::Cpu).scope(|| watch("10,000 shapes through XLA", 10_000, |k| square(&shaped(k)?)))
}
