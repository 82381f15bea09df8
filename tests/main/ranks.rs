//! The command under `mpirun`.

#![cfg(feature = "mpi")]

use std::time::Duration;

use assert_cmd::Command;

use crate::devices::{clique, numbers};
use crate::support::*;

/// One rank for each command line.
fn mpirun(ranks: &[&[&str]]) -> Command {
    let mut command = Command::new("mpirun");
    // Containers often have only root, and few cores.
    command
        .env("OMPI_ALLOW_RUN_AS_ROOT", "1")
        .env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
        .arg("--oversubscribe");
    let lines = ranks.iter().map(|own| [&["-n", "1", env!("CARGO_BIN_EXE_code_hlo")], *own].concat());
    command.args(Vec::from_iter(lines).join(&":")).timeout(Duration::from_secs(300));
    command
}

#[test]
fn ranks_give_what_one_process_does_and_only_the_first_writes() {
    let product = ["run", "C[i,j] := A[i,k]*conj(B[j,k])", "A=f64[20,30000]", "B=f64[20,30000]"];
    let split = [
        "run",
        "sum(a b c d; M[a,b]*M[a,c]*M[a,d]*M[b,c]*M[b,d]*M[c,d])",
        "M=f32[8,8]",
        "--memory-limit=800",
        "--split-exponent",
    ];
    let cut = ["run", "U[i,k], S[k,l], V[l,j] := svd(A[i,j]; rtol=0.1)", "A=f64[5,4]"];
    // Large enough for a search that the ranks share, also for its slices.
    let factors = (0..24).map(|i| format!("T[a{i}, a{}, b{i}, b{}]", (i + 1) % 24, (i + 5) % 24));
    let source = Vec::from_iter(factors).join("*");
    let network = ["run", &source, "T=f64[2,2,2,2]", "--memory-limit=8000", "--search-seconds=0.02"];
    let cases: [(&[&str], _, _); 7] = [
        (&network, 3, 1e-13),
        (&clique(&[]), 2, 1e-13),
        (&clique(&[]), 3, 1e-13),
        (&clique(&["--device=xla:0,1"]), 2, 1e-13),
        (&product, 2, 1e-13),
        (&split, 2, 1e-5),
        (&cut, 2, 0.0),
    ];
    for (line, count, tolerance) in cases {
        let found = mpirun(&vec![line; count]).assert().success().get_output().stdout.clone();
        assert_close(&numbers(&String::from_utf8(found).unwrap()), &numbers(&printed(line)), tolerance);
    }
}

#[test]
fn a_rank_that_fails_or_differs_ends_the_job_without_a_result() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("out.npz");
    let good = clique(&["-o", output.to_str().unwrap()]);
    let with =
        |old: &str, new| Vec::from_iter(good.iter().map(|word| if *word == old { new } else { *word }));
    let failure = |first: &[&str], second: &[&str]| refused(&mut mpirun(&[first, second]), 1);
    assert!(failure(&good, &with("f64[9,9]", "absent.npy")).contains("error: rank 1 of 2: absent.npy"));
    assert!(failure(&good, &with("--grad=0", "--grad=1")).contains("different plans"));
    assert!(failure(&["run", "2x", "x=1"], &["run", "2x", "x=2"]).contains("different operands"));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}
