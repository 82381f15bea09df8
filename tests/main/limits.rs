//! Input past the limits gets an error that names the cause, within 4 GiB and with no output file.

use assert_cmd::Command;

use crate::support::*;

/// The command, in `folder` and under that cap.
fn capped(folder: &tempfile::TempDir, arguments: &[&str]) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", "ulimit -d 4194304; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_code_hlo")])
        .args(arguments)
        .current_dir(folder);
    command
}

#[test]
fn programs() {
    let labels = Vec::from_iter((0..1025).map(|k| format!("a{k}"))).join(",");
    let cases = [
        (" ".repeat(5 << 20), "longer than the limit of 4 MiB"),
        (format!("r = {}x", "2x^".repeat(100)), "nested more than 64 deep"),
        (format!("#= =# r = {}x{}", "(".repeat(100), ")".repeat(100)), "nested more than 64 deep"),
        (format!("r = {}x", "x*".repeat(50_000)), "more than 50000 tensors"),
        (format!("r[{labels}] := T[{labels}]"), "more than 1024 labels"),
        (format!("{}->", ",".repeat(50_000)), "more than 50000 tensors"),
        (format!("{}->", "a".repeat(1025)), "more than 1024 labels"),
    ];
    for (source, cause) in cases {
        assert!(fault(notation(&source)).contains(cause), "{cause}");
    }
    assert!(notation(&format!("r = {}x{}", "(".repeat(64), ")".repeat(64))).is_ok());
    assert!(fault(tensorhlo::Notation::read("/dev/zero")).contains("longer than the limit"));
    assert!(fault(tensorhlo::Tensor::zeros(tensorhlo::DType::F64, &[1; 1025])).contains("the limit is 1024"));
}

#[test]
fn files_and_results() {
    let folder = tempfile::tempdir().unwrap();
    let header =
        |text: &str| [b"\x93NUMPY\x02\x00", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat();
    let shaped =
        |shape: &str| header(&format!("{{'descr': '<f8', 'fortran_order': False, 'shape': ({shape})}}\n"));
    let files = [
        ("long.npy", b"\x93NUMPY\x02\x00\xf0\xff\xff\xff{".to_vec(), "header is too long"),
        ("deep.npy", header(&"{".repeat(40)), "too deeply nested"),
        ("cut.npy", shaped("1000, 1000"), "the data ends before"),
        ("wide.npy", shaped("4294967296, 4294967296"), "too large to address"),
        ("text.npy", b"1,2\n3,4\n".to_vec(), "not a NumPy array"),
    ];
    let refusal = |arguments: &[&str]| {
        refused(&mut capped(&folder, &[&["run", "-o", "out.npz"], arguments].concat()), 1)
    };
    std::fs::write(folder.path().join("out.npz"), "old").unwrap();
    for (name, bytes, cause) in files {
        std::fs::write(folder.path().join(name), bytes).unwrap();
        let message = refusal(&["--einsum=ij->i", name]);
        assert!(message.contains(cause), "{message}");
    }
    assert!(refusal(&["C[i,j] := x[i]*x[j]", "x=f64[30000]"]).contains("the results need 6.7 GiB"));
    assert!(
        refusal(&["U[i,k], S[k,l], V[l,j] := svd(A[i,j])", "A=f64[9000,9000]"])
            .contains("but this process may have 3 GiB")
    );
    for source in ["s[k] := eig_vals(A[a;b])", "X[a,b] := sqrtm(A[a,b])", "X[a,b] := expm(A[a,b])"] {
        assert!(refusal(&[source, "A=f64[8000,8000]"]).contains("may have 3 GiB"));
    }
    assert_eq!(std::fs::read(folder.path().join("out.npz")).unwrap(), b"old");
    let large = "A=f64[V,V;V,V]".replace('V', "U1(0=>100,1=>100)");
    assert!(refused(&mut capped(&folder, &["B[a c;b d] := A[a b;c d]", &large]), 1).contains("the tables"));
}

#[test]
fn a_long_program_fits() {
    let folder = tempfile::tempdir().unwrap();
    let lines = (1..=10_000).map(|k| format!("s[i] += sqrt({k}*x[i])^2\n"));
    std::fs::write(
        folder.path().join("long"),
        format!("x[i] := ones(1)[i]*y\ns[i] := x[i]\n{}s[i]*x[i]", String::from_iter(lines)),
    )
    .unwrap();
    let done = capped(&folder, &["run", "-f", "long", "y=1.0"]).assert().success();
    let sum: f64 = String::from_utf8_lossy(&done.get_output().stdout).trim().parse().unwrap();
    capped(&folder, &["run", &["x"; 20_000].join("+"), "x=1"]).assert().stdout("20000\n");
    assert!((sum - 50_005_001.0).abs() < 1e-4, "{sum}");
}
