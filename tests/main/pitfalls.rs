//! Faults that users of other tensor libraries have met, each with its right result.

use tensorhlo::{AsOperand, DType, Engine, Target, Tensor, c128, tensor};

use crate::support::{check, execute, fault, filled, options, program, program_with, real, run, values};

fn operands() -> [(&'static str, Tensor); 5] {
    [
        ("A", real(&[2, 2], &[1.0, 2.0, 3.0, 4.0])),
        ("B", real(&[2, 2], &[0.0, 1.0, 2.0, 5.0])),
        ("x", real(&[2], &[1.0, 2.0])),
        ("y", real(&[2], &[3.0, -1.0])),
        ("T", real(&[2, 2, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0])),
    ]
}

/// Calls `test` with the operands named by the characters of `names`.
pub fn with<R>(names: &str, test: impl FnOnce(&[(&str, &dyn AsOperand)]) -> R) -> R {
    let (all, unique) = (operands(), ["0", "1", "2"]);
    let is_repeat = |i: usize| names[..i].contains(&names[i..=i]);
    let find = |i: usize| all.iter().find(|(name, _)| *name == &names[i..=i]).unwrap();
    test(&Vec::from_iter(
        (0..names.len()).map(|i| (if is_repeat(i) { unique[i] } else { find(i).0 }, &find(i).1 as _)),
    ))
}

#[track_caller]
pub fn gives(source: &str, names: &str, expected: &[f64]) {
    with(names, |operands| check(source, operands, expected));
}

pub fn error(source: &str) -> String {
    with("ABxyT", |operands| program(source, operands).unwrap_err().to_string())
}

#[test]
fn a_leading_minus_counts() {
    gives("r[i] := -A[i,j]*x[j]", "Ax", &[-5.0, -11.0]);
    gives("r[i] := -(A[i,j]*x[j] + B[i,j]*x[j])", "ABx", &[-7.0, -23.0]);
}

#[test]
fn a_label_typed_four_times_is_an_error_except_in_einsum() {
    assert!(error("s := x[k]*A[k,k]*y[k]").contains("label `k` occurs 4 times"));
    gives("k,kk,k->", "xAy", &[-5.0]);
    gives("s := sum(k; x[k]*A[k,k]*y[k])", "xAy", &[-5.0]);
}

#[test]
fn the_target_may_be_an_operand() {
    gives("A[i,j] = B[i,k]*A[k,j] + 2*A[i,j]", "AB", &[5.0, 8.0, 23.0, 32.0]);
}

#[test]
fn scalars_stand_anywhere() {
    gives("s := A[i,j]*B[j,i]/2", "AB", &[13.5]);
    gives("r[i] := 2*x[i]*3", "x", &[6.0, 12.0]);
    gives("r[i] := x[i]/(y[k]*y[k] - 6)/0.5", "xy", &[0.5, 1.0]);
}

#[test]
fn a_line_that_starts_with_minus_continues_the_statement() {
    gives("r[i] := x[i]\n- y[i]", "xy", &[-2.0, 3.0]);
    gives("r[i] := x[i] # the first\r\n\r\n  - y[i]", "xy", &[-2.0, 3.0]);
    gives("r[i] := x[i] -\n y[i]", "xy", &[-2.0, 3.0]);
}

#[test]
fn batch_labels_and_labels_on_three_tensors() {
    gives("r[n,i] := T[n,i,j]*A[n,j]", "TA", &[5.0, 11.0, 39.0, 53.0]);
    gives("V[a,b,c] := sum(k; A[a,k]*A[b,k]*B[c,k])", "AB", &[4.0, 22.0, 8.0, 46.0, 8.0, 46.0, 16.0, 98.0]);
}

#[test]
fn nothing_broadcasts() {
    assert!(error("C[i,j] := A[i,k]*B[k,j] + x[i]").contains("label `j` is missing"));
}

#[test]
fn summed_labels_pair_by_name() {
    gives("ab,ba->", "AB", &[27.0]);
    gives("ab,ab->", "AB", &[28.0]);
}

#[test]
pub fn diagonals() {
    gives("iii->i", "T", &[1.0, 8.0]);
    gives("iij->ij", "T", &[1.0, 2.0, 7.0, 8.0]);
}

#[test]
pub fn empty_sums_and_lone_scalars() {
    let (a, b, nan) = (real(&[2, 0], &[]), real(&[0, 3], &[]), filled(DType::F64, &[2, 3], f64::NAN));
    check("C[i,j] = A[i,k]*B[k,j]", &[("A", &a), ("B", &b), ("C", &nan)], &[0.0; 6]);
    check("->", &[("s", &real(&[], &[7.0]))], &[7.0]);
}

#[test]
pub fn a_zero_beta_never_reads_the_target() {
    let (nan, x) = (filled(DType::C128, &[2], f64::NAN), real(&[2], &[1.0, 2.0]));
    for source in ["C[i] = β*C[i] + x[i]", "C[i] = x[i] - C[i]*β/2", "C[i] = 0*C[i] + x[i]", "C[i] = x[i]"]
    {
        check(source, &[("C", &nan), ("x", &x), ("β", &0.0)], &[1.0, 2.0]);
    }
}

#[test]
fn any_number_of_labels_and_axes() {
    let chain: Vec<String> = (0..60).map(|i| format!("M[i{i},i{}]", i + 1)).collect();
    let m = real(&[2, 2], &[1.0, 1.0, 0.0, 1.0]);
    check(&format!("P[i0,i60] := {}", chain.join("*")), &[("M", &m)], &[1.0, 60.0, 0.0, 1.0]);

    let (ones, x) = (filled(DType::F32, &[2; 26], 1.0), Tensor::from_slice(&[2], &[1f32, 2.0]).unwrap());
    let source = "abcdefghijklmnopqrstuvwxyz,m->abcdefghijklnopqrstuvwxyz";
    for engine in [Engine::Pjrt(Target::Cpu), Engine::Pjrt(Target::Portable)] {
        let result = run(source, &[("ones", &ones), ("x", &x)], engine);
        assert!(result.shape() == [2; 25] && result.as_slice::<f32>().unwrap() == vec![3.0; 1 << 25]);
    }
}

#[test]
fn the_cpu_target_keeps_subnormals() {
    let x = real(&[1], &[1e-160]);
    for engine in [Engine::Direct, Engine::Pjrt(Target::Cpu)] {
        assert_eq!(run("s := x[i]*x[i]", &[("x", &x)], engine).item::<f64>().unwrap(), 1e-160 * 1e-160);
    }
}

#[test]
fn brackets_keep_the_order_that_numbered_labels_ask_for() {
    let cost = with("TAB", |operands| {
        program("r[-1] := T[-1,3,4]*(A[3,1]*B[4,2]*A[1,2])", operands).unwrap().cost()
    });
    assert_eq!(cost.paths[0], [[0, 2], [0, 1]]);
    assert_eq!(cost.multiply_adds(), 24.0);
}

#[test]
fn a_cube_is_contracted_in_pairs() {
    let ones = filled(DType::F64, &[6, 6, 6], 1.0);
    let source = "s = T[a,b,c]*T[a,d,e]*T[b,f,g]*T[d,f,h]*T[c,i,j]*T[e,i,k]*T[g,j,l]*T[h,k,l]";
    assert!(program(source, &[("T", &ones)]).unwrap().cost().multiply_adds() < 2e5);
    check(source, &[("T", &ones)], &[2_176_782_336.0]);
}

#[test]
fn a_result_that_cannot_fit_is_named_by_its_size() {
    let x = filled(DType::F64, &[1 << 17], 1.0);
    let outer = program("T[i,j,k] := x[i]*x[j]*x[k]", &[("x", &x)]).unwrap();
    assert!(outer.cost().to_string().contains("16 PiB"), "{}", outer.cost());
    assert!(fault(outer.load(Engine::Direct)).contains("the results need 16 PiB"));
}

#[test]
fn a_value_beyond_f64_comes_with_its_exponent() {
    let ring: Vec<String> = (0..400).map(|i| format!("M[i{i},i{}]", (i + 1) % 400)).collect();
    let operands: [(_, &dyn AsOperand); 1] = [("M", &real(&[2, 2], &[10.0, 0.0, 0.0, 10.0]))];
    let program = program_with(&ring.join("*"), &operands, &options(|o| o.split_exponent = true)).unwrap();
    for engine in [Engine::Interpreter, Engine::Direct] {
        let results: Vec<f64> =
            execute(&program, &operands, engine).iter().map(|x| x.item().unwrap()).collect();
        assert!((results[0].log10() + results[1] - 400.301_029_995_664).abs() < 1e-10, "{results:?}");
    }
}

#[test]
fn gates_on_twenty_qubits() {
    let state = Tensor::from_fn(&[2; 20], |bits| f64::from(u8::from(!bits.contains(&1)))).unwrap();
    let hadamard = real(&[2, 2], &[1.0, 1.0, 1.0, -1.0].map(|x| x * 0.5f64.sqrt()));
    let operands: [(_, &dyn AsOperand); 4] =
        [("ψ", &state), ("1", &hadamard), ("2", &hadamard), ("3", &hadamard)];
    for engine in [Engine::Pjrt(Target::Cpu), Engine::Pjrt(Target::Portable)] {
        let result = run("abcdefghijklmnopqrst,Dd,Ll,Rr->abcDefghijkLmnopqRst", &operands, engine);
        let amplitudes: Vec<f64> = result.as_slice().unwrap().iter().copied().filter(|x| *x != 0.0).collect();
        assert!(amplitudes.len() == 8 && amplitudes.iter().all(|x| (x - 8f64.powf(-0.5)).abs() < 1e-15));
    }
}

#[test]
fn single_precision_is_not_rounded_further() {
    let (x, one) =
        (filled(DType::F32, &[128, 128], 1.000_244_140_625), Tensor::identity(DType::F32, 128).unwrap());
    for engine in [Engine::Direct, Engine::Pjrt(Target::Portable)] {
        assert_eq!(values(&run("ik,kj->ij", &[("x", &x), ("one", &one)], engine)), values(&x));
    }
}

#[test]
fn a_batch_of_complex_dots() {
    let z = Tensor::from_slice(&[2, 2], &[c128::new(1.0, 1.0), 2.0.into(), c128::I, c128::ZERO]).unwrap();
    check("r[c] := conj(Z[c,k])*Z[c,k]", &[("Z", &z)], &[6.0, 1.0]);
}

#[test]
fn ever_new_shapes() {
    for n in 1..=150 {
        let ones = filled(DType::F64, &[n, n], 1.0);
        assert_eq!(
            tensor!(sum(i j; ones[i, k] * ones[k, j])).unwrap().item::<f64>().unwrap(),
            n.pow(3) as f64
        );
    }
}
