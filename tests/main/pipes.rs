//! The command between pipes.

use crate::support::{code_hlo, refused};

/// What a script prints in which `code_hlo` is the command, and `$A` the file of `arange(6).reshape(2, 3)`.
fn shell(script: &str) -> String {
    let mut bash = assert_cmd::Command::new("bash");
    bash.args(["-c", &format!(r#"set -o pipefail; code_hlo() {{ "$0" "$@"; }}; {script}"#)]);
    bash.arg(env!("CARGO_BIN_EXE_code_hlo")).current_dir(env!("CARGO_MANIFEST_DIR"));
    bash.env("A", "tests/data/column_major.npy");
    String::from_utf8(bash.assert().success().get_output().stdout.clone()).unwrap()
}

#[test]
fn a_program_comes_through_a_pipe() {
    for script in [
        "echo 's = 2*x' | code_hlo run -f - x=3",
        "echo 's = 2*x' | code_hlo run -f /dev/stdin x=3",
        "code_hlo run -f <(echo 's = 2*x') x=3",
    ] {
        assert_eq!(shell(script), "6\n", "{script}");
    }
}

#[test]
fn operands_come_through_pipes() {
    let square = "code_hlo run 's = A[i,j]*A[i,j]'";
    let both = "code_hlo run 'A[i,j] := X[i,j]; B[i,j] := X[i,j]; return A, B' X=$A -o -";
    for script in [
        format!("{square} A=<(cat $A)"),
        format!("cat $A | {square} A=-"),
        format!("{square} A=/dev/stdin < $A"),
        "code_hlo run --einsum=ij,ij <(cat $A) - < $A".into(),
        format!("{both} | {square} -"),
        format!("{square} <({both})"),
        format!("{both} | code_hlo run 's = A[i,j]*B[i,j]' A=- B=-"),
    ] {
        assert_eq!(shell(&script), "55.0\n", "{script}");
    }
}

#[test]
fn a_pipe_of_something_else_is_refused() {
    for input in ["", "1, 2, 3"] {
        let message = refused(code_hlo(&["run", "s = 2*x", "x=-"]).write_stdin(input), 1);
        assert!(message.contains("not an .npy or .npz file"), "{message}");
    }
}
