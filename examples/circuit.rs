//! One amplitude of a quantum circuit, such as Google's Sycamore, in slices that devices or MPI ranks share.
//!
//! Prints the amplitude, and then its probability times 2^qubits, which is about 1 for a random circuit.

use std::error::Error;
use std::f64::consts::FRAC_1_SQRT_2;
use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use tensorhlo::{Engine, Notation, Options, Ranks, Result, Tensor, c128, tensor};

#[derive(Parser)]
struct Arguments {
    /// In qsim's format: the number of qubits, and then lines of `time gate qubits angles`
    circuit: PathBuf,
    /// The outcome, as a 0 or 1 for each qubit [default: all 0]
    #[arg(long)]
    bits: Option<String>,
    /// For the intermediates of each device or rank. The default stays in a processor's cache; give a GPU 1GiB
    #[arg(long, default_value = "4MiB", value_parser = |text: &str| parse_size::parse_size(text))]
    memory_limit: u64,
    /// Such as gpu, gpu:all or xla:0,1
    #[arg(long, default_value = "cpu")]
    device: String,
}

/// A matrix `[out.., in..]` on these qubits.
type Gate = (Tensor, Vec<usize>);

/// `None` if it is no gate of Sycamore's.
fn gate(line: &str, qubits: usize) -> Option<Gate> {
    let words = Vec::from_iter(line.split_whitespace());
    let (targets, angles) = words.get(2..)?.split_at_checked(if words[1] == "fs" { 2 } else { 1 })?;
    let targets: Vec<usize> =
        targets.iter().map(|word| word.parse().ok().filter(|q| *q < qubits)).collect::<Option<_>>()?;
    let angles: Vec<f64> = angles.iter().map(|word| word.parse().ok()).collect::<Option<_>>()?;
    let (o, l, i, p) = (c128::ZERO, c128::ONE, c128::I, c128::new(0.5, 0.5));
    let elements = match (words[1], &angles[..]) {
        ("x_1_2", []) => vec![p, p.conj(), p.conj(), p],
        ("y_1_2", []) => vec![p, -p, p, p],
        ("hz_1_2", []) => vec![p, -i * FRAC_1_SQRT_2, l * FRAC_1_SQRT_2, p],
        ("rz", [phi]) => vec![c128::cis(-phi / 2.0), o, o, c128::cis(phi / 2.0)],
        ("fs", [theta, phi]) if targets[0] != targets[1] => {
            let (c, s) = (l * theta.cos(), -i * theta.sin());
            [[l, o, o, o], [o, c, s, o], [o, s, c, o], [o, o, o, c128::cis(-phi)]].concat()
        }
        _ => return None,
    };
    Some((Tensor::from_slice(&vec![2; 2 * targets.len()], &elements).ok()?, targets))
}

fn parse(text: &str) -> Result<(usize, Vec<Gate>), String> {
    let mut lines =
        text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty());
    let qubits = lines.next().and_then(|line| line.parse().ok()).filter(|count| *count > 0);
    let qubits = qubits.ok_or("the first line must be the number of qubits")?;
    let gates = lines.map(|line| gate(line, qubits).ok_or_else(|| format!("`{line}` is no known gate")));
    Ok((qubits, gates.collect::<Result<_, _>>()?))
}

/// `⟨bits|circuit|0…0⟩`, as tensors with labels. Gates on one qubit are absorbed, since they only slow the search.
fn network(gates: &[Gate], bits: &[bool]) -> Result<Vec<(Tensor, Vec<usize>)>> {
    let basis = |bit: bool| Tensor::from_fn(&[2], |i| c128::from(f64::from(i[0] == usize::from(bit))));
    let mut wires = vec![Tensor::identity(tensorhlo::DType::C128, 2)?; bits.len()];
    let (mut ends, mut tensors) = (Vec::from_iter(0..bits.len()), Vec::new());
    for qubit in 0..bits.len() {
        tensors.push((basis(false)?, vec![qubit]));
    }
    for (g, targets) in gates {
        let (p, q) = (targets[0], targets[targets.len() - 1]);
        let (u, v) = (wires[p].clone(), wires[q].clone());
        if p == q {
            wires[p] = tensor!([a, c] := g[a, b] * u[b, c])?;
            continue;
        }
        let (whole, new) = (tensor!([a, b, e, f] := g[a, b, c, d] * u[c, e] * v[d, f])?, 2 * tensors.len());
        tensors.push((whole, vec![new, new + 1, ends[p], ends[q]]));
        for (qubit, end) in [(p, new), (q, new + 1)] {
            (wires[qubit], ends[qubit]) = (Tensor::identity(g.dtype(), 2)?, end);
        }
    }
    for ((u, end), bit) in wires.iter().zip(ends).zip(bits) {
        let outcome = basis(*bit)?;
        tensors.push((tensor!([b] := outcome[a] * u[a, b])?, vec![end]));
    }
    Ok(tensors)
}

fn amplitude(ranks: &Ranks, gates: &[Gate], bits: &[bool], limit: u64, device: &str) -> Result<c128> {
    let (start, (tensors, labels)): (_, (Vec<_>, Vec<_>)) =
        (Instant::now(), network(gates, bits)?.into_iter().unzip());
    let names = Vec::from_iter((0..tensors.len()).map(|k| format!("G{k}")));
    let factors = Vec::from_iter(names.iter().zip(labels).map(|(name, labels)| format!("{name}{labels:?}")));
    let types =
        Vec::from_iter(names.iter().zip(&tensors).map(|(name, x)| (name.as_str(), x.ty().clone().into())));
    let mut options = Options::default();
    options.memory_limit = Some(limit);
    let program = ranks.program(&Notation::parse(&factors.join(" * "))?, &types, &options)?;
    let (cost, planning) = (program.cost(), start.elapsed());
    let amplitude = ranks.run(&program, Engine::Device(ranks.device(device)?), &tensors)?[0].item()?;
    if ranks.rank() == 0 {
        let (work, slices, running) = (cost.multiply_adds(), cost.slices, start.elapsed() - planning);
        eprintln!(
            "{work:.2e} multiply-adds in {slices} slices: planned in {planning:.2?}, run in {running:.2?}"
        );
    }
    Ok(amplitude)
}

fn main() -> Result<(), Box<dyn Error>> {
    let Arguments { circuit, bits, memory_limit, device } = Arguments::parse();
    let text =
        std::fs::read_to_string(&circuit).map_err(|cause| format!("{}: {cause}", circuit.display()))?;
    let (qubits, gates) = parse(&text)?;
    let bits = bits.unwrap_or("0".repeat(qubits));
    if bits.len() != qubits || bits.contains(|digit| digit != '0' && digit != '1') {
        return Err(format!("--bits needs a 0 or 1 for each of the {qubits} qubits").into());
    }
    let bits = Vec::from_iter(bits.chars().map(|digit| digit == '1'));
    Ok(Ranks::job(|ranks| {
        let amplitude = amplitude(ranks, &gates, &bits, memory_limit, &device)?;
        if ranks.rank() == 0 {
            println!("amplitude {amplitude:.12e}\n{:.12}", amplitude.norm_sqr() * (qubits as f64).exp2());
        }
        Ok(())
    })?)
}

#[test]
fn small_circuits_match_a_state_vector() -> Result<(), Box<dyn Error>> {
    let (mut rng, qubits) = (fastrand::Rng::with_seed(1), 7);
    let layer = |time: usize| {
        let (name, [a, b, c]) =
            (["x_1_2", "y_1_2", "hz_1_2"][rng.usize(..3)], [(); 3].map(|()| 3.0 * rng.f64()));
        let (p, q) = (time % qubits, (time + rng.usize(1..qubits)) % qubits);
        format!("{time} {name} {p}\r\n{time} rz {q} {a} \n\n{time} fs {p} {q} {b} {c}\n")
    };
    let (_, gates) = parse(&format!("{qubits}\n{}", String::from_iter((0..28).map(layer))))?;
    let mut state = Vec::from_iter((0..1 << qubits).map(|i| c128::from(f64::from(i == 0))));
    for (gate, targets) in &gates {
        let (matrix, others) =
            (gate.as_slice::<c128>()?, targets.iter().fold(!0, |mask, q| mask & !(1 << q)));
        let local = |index: usize| targets.iter().fold(0, |own, q| 2 * own + (index >> q & 1));
        let term = |i: usize, j: usize| matrix[(local(i) << targets.len()) + local(j)] * state[j];
        let row = |i: usize| (0..state.len()).filter(|j| (i ^ j) & others == 0).map(|j| term(i, j)).sum();
        state = (0..state.len()).map(row).collect();
    }
    assert!((state.iter().map(c128::norm_sqr).sum::<f64>() - 1.0).abs() < 1e-12);
    for (index, device, limit) in
        [(0, "cpu", 1 << 20), (77, "cpu", 3000), (38, "xla:0", 3000), (101, "xla:0,1", 3000)]
    {
        let bits = Vec::from_iter((0..qubits).map(|q| index >> q & 1 == 1));
        let found = Ranks::job(|ranks| amplitude(ranks, &gates, &bits, limit, device))?;
        assert!((found - state[index]).norm() < 1e-12, "{found} on {device}");
    }
    Ok(())
}
