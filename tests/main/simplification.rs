//! Work that a whole program can do without.

use tensorhlo::{AsOperand, DType, Engine, Options, Target, Tensor};

use crate::snapshot;
use crate::support::{execute, operations, program, property, run, typed, values, whole};

/// `source` must come down to `expected`, and give what its statements give one at a time.
#[track_caller]
fn simplifies(source: &str, expected: &str) -> String {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut named: Vec<(String, Tensor)> =
        [("A", &[4, 4][..]), ("B", &[4, 4]), ("C", &[4, 4]), ("D", &[4, 4]), ("x", &[4]), ("α", &[])]
            .map(|(name, shape)| (name.into(), whole(&mut rng, DType::C128, shape)))
            .into();
    let whole_program = program(source, &borrowed(&named)).unwrap();
    assert_eq!(operations(&whole_program), expected, "{whole_program}");
    let results = Engine::ALL.map(|engine| values(&execute(&whole_program, &borrowed(&named), engine)[0]));
    step_by_step(source, &mut named);
    assert!(results.iter().all(|result| *result == values(&named.last().unwrap().1)), "{source}");
    whole_program.to_string()
}

fn borrowed(named: &[(String, Tensor)]) -> Vec<(&str, &dyn AsOperand)> {
    named.iter().map(|(name, tensor)| (name.as_str(), tensor as _)).collect()
}

/// Runs each statement alone, and puts its target last in `named`.
fn step_by_step(source: &str, named: &mut Vec<(String, Tensor)>) {
    for statement in source.split("; ") {
        let (result, target) = (
            run(statement, &borrowed(named), Engine::Interpreter),
            statement.split(['[', ' ']).next().unwrap(),
        );
        named.retain(|(name, _)| name != target);
        named.push((target.into(), result));
    }
}

#[test]
fn permutations_conjugations_and_scalars_fold_into_their_neighbours() {
    simplifies("P[i,j] := conj(A[j,i]); Q[i,j] := P[i,k]*B[k,j]; R[i,j] := Q[j,i]", "contract");
    simplifies("P[i,j] := 2*A[j,i]; Q[i,j] := -conj(P[i,j]); R[i,j] := 3*Q[j,i] + B[i,j]", "add");
    simplifies("P[i,j] := A[j,i]; R[i,j] := conj(conj(P[j,i]))", "");
    simplifies("R[i,j] := A[i,j]; R[i,j] += B[j,i]; R[i,j] += A[i,j]; R[i,j] -= C[i,j]", "add");
}

#[test]
fn only_a_sign_moves_across_a_product() {
    assert!(simplifies("P[i,j] := -A[i,j]; r[i] := P[i,j]*x[j]", "contract add").contains("c128[4] = add"));
    simplifies("P[i,j] := α*A[i,j]; r[i] := P[i,j]*x[j]", "add contract");
    simplifies("R[i,j,k] := α*A[i,j]*x[k]", "contract add");
}

#[test]
fn equal_values_are_computed_once() {
    simplifies("P[i,j] := A[i,k]*B[k,j]; Q[m,n] := B[z,m]*A[n,z]; s = P[i,j]*Q[i,j]", "contract contract");
    simplifies(
        "P[i,j] := conj(A[i,k])*B[k,j]; Q[i,j] := A[i,k]*conj(B[k,j]); s = P[i,j]*Q[i,j]",
        "contract contract",
    );
    simplifies("P[i,j] := A[i,j] + 2B[j,i]; Q[i,j] := 2B[i,j] + A[j,i]; s = P[i,j]*Q[i,j]", "add contract");
    simplifies("R[i,j] := A[i,k]*A[k,j] - A[k,i]*A[j,k]", "contract add");
}

#[test]
fn dead_work_is_dropped() {
    simplifies("P[i,j] := A[i,k]*B[k,j]; P[i,j] := C[i,j]; s = P[i,i]", "trace");
}

#[test]
fn a_common_factor_comes_out_where_that_is_cheaper() {
    simplifies("R[i,j] := α*A[i,k]*B[k,j] - 3α*C[j,m]*A[i,m]", "add contract add");
    simplifies(
        "R[i,j] := A[i,k]*B[k,j]; R[i,j] += C[i,k]*D[k,j]; R[i,j] += A[i,k]*D[k,j]",
        "contract add contract add",
    );
    simplifies("R[i,j] := A[i,k]*(B[k,l]*C[l,j]) + A[i,k]*(B[k,l]*D[j,l])", "add contract contract add");
    // Adding the matrices first would cost more than the second product.
    simplifies("r[i] := A[i,j]*x[j] + B[i,j]*x[j]", "contract contract add");
    // `A` is used by rows in one term and by columns in the other.
    simplifies("R[i,j] := A[i,k]*B[k,j] + A[k,i]*C[k,j]", "contract contract add");
}

#[test]
fn random_blocks_give_what_their_statements_give_one_at_a_time() {
    property(600, |rng| {
        let dtype = [DType::F64, DType::C128][rng.usize(..2)];
        let shapes = [("A", &[3, 3][..]), ("B", &[3, 3]), ("x", &[3]), ("α", &[])];
        let mut named: Vec<(String, Tensor)> =
            shapes.map(|(name, shape)| (name.into(), whole(rng, dtype, shape))).into();
        let (mut matrices, mut statements) = (vec!["A", "B"], Vec::new());
        for target in ["P", "Q", "P", "R"] {
            let mut matrix = |a: char, b: char| {
                let (name, [a, b]) =
                    (matrices[rng.usize(..matrices.len())], if rng.bool() { [a, b] } else { [b, a] });
                [format!("{name}[{a},{b}]"), format!("conj({name}[{a},{b}])")][rng.usize(..4) / 3].clone()
            };
            let mut terms: Vec<String> = vec![
                matrix('i', 'j'),
                format!("{}*{}", matrix('i', 'k'), matrix('k', 'j')),
                format!("{}*A[k,j]", matrix('i', 'k')),
                format!("A[k,j]*{}", matrix('i', 'k')),
                format!("{}*x[k]*x[j]", matrix('i', 'k')),
            ];
            rng.shuffle(&mut terms);
            let scaled = terms[..rng.usize(1..4)]
                .iter()
                .map(|term| format!("{}{term}", ["", "", "-", "2*", "α*"][rng.usize(..5)]));
            let value = scaled.collect::<Vec<_>>().join(" + ");
            let assign = if matrices.contains(&target) { ["=", "+=", "-="][rng.usize(..3)] } else { ":=" };
            statements.push(format!("{target}[i,j] {assign} {value}"));
            matrices.push(target);
        }
        let source = statements.join("; ");
        let results = [Engine::Interpreter, Engine::Direct]
            .map(|engine| values(&run(&source, &borrowed(&named), engine)));
        step_by_step(&source, &mut named);
        results.iter().for_each(|result| {
            crate::support::assert_close(result, &values(&named.last().unwrap().1), 1e-14)
        });
    });
}

#[test]
fn axes_that_move_together_are_merged() {
    let qubits = format!("ψ=c64[{}] G=c64[2,2,2,2] H=c64[2,2]", ["2"; 26].join(","));
    let source = "abcdefghijklmnopqrstuvwxyz,EMem,Tt->abcdEfghijklMnopqrsTuvwxyz";
    let module =
        typed(source, &qubits, &Options::default()).unwrap().stablehlo(Target::Portable).unwrap().to_string();
    for line in module.lines().filter(|line| line.contains("transpose") || line.contains("dot_general")) {
        assert!(
            line.split("tensor<").all(|ty| ty.split("complex").next().unwrap().matches('x').count() <= 9),
            "{line}"
        );
    }
    snapshot!("qubits", module);
}
