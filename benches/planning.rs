//! How long the compiler takes, and how good its orders are: `cargo bench --bench planning [NETWORKS.jsonl]`.
//!
//! Each line of the file is an object with `name`, an einsum string `eq`, `shapes` and `dtype`.

use std::error::Error;
use std::process::Command;
use std::time::Instant;

use serde_json::Value;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// What `code_hlo` prints, and the seconds from its start to its exit.
fn timed(options: &[&str], operands: &[String]) -> Result<(Vec<u8>, f64)> {
    let start = Instant::now();
    let output = Command::new(env!("CARGO_BIN_EXE_code_hlo")).args(options).args(operands).output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok((output.stdout, start.elapsed().as_secs_f64()))
}

fn orders(network: &Value) -> Result<()> {
    let text = |key: &str| network[key].as_str().ok_or(format!("a network has no `{key}`"));
    let (source, dtype) = (format!("--einsum={}", text("eq")?), text("dtype")?);
    let shapes = network["shapes"].as_array().ok_or("a network has no `shapes`")?;
    let operands = Vec::from_iter(shapes.iter().map(|shape| format!("{dtype}{shape}")));
    for effort in ["2", "20"] {
        let (plan, seconds) = timed(&["plan", "--json", "--search-seconds", effort, &source], &operands)?;
        let cost = &serde_json::from_slice::<Value>(&plan)?["log10_cost"];
        println!("{} at effort {effort}: log10 cost {cost} in {seconds:.1} s", text("name")?);
    }
    Ok(())
}

/// Three gates on 26 qubits. The first call takes longer than the median by the time to compile.
fn qubits() -> Result<()> {
    let source = "--einsum=abcdefghijklmnopqrstuvwxyz,ABam,CDfz,EFBq->AbcdeCghijklEnopFrstuvwxyD";
    let operands = [26, 4, 4, 4].map(|rank| format!("f32{:?}", vec![2; rank]).replace(' ', ""));
    for target in ["portable", "cpu"] {
        let (report, _) = timed(&["bench", "--json", "--target", target, source], &operands)?;
        println!("26 qubits on {target}: {}", serde_json::from_slice::<Value>(&report)?);
    }
    Ok(())
}

fn main() -> Result<()> {
    qubits()?;
    for path in std::env::args().skip(1).filter(|argument| !argument.starts_with("--")) {
        for line in std::fs::read_to_string(path)?.lines() {
            orders(&serde_json::from_str(line)?)?;
        }
    }
    Ok(())
}
