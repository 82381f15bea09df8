//! Contraction order.

use tensorhlo::{Cost, Options, Result};

use crate::support::typed;

fn cost(source: &str, operands: &str, path: Option<&[&[usize]]>) -> Result<Cost> {
    let mut options = Options::default();
    options.path = path.map(|path| path.iter().map(|step| step.to_vec()).collect());
    Ok(typed(source, operands, &options)?.cost())
}

const CHAIN: &str = "r[i] := A[i,j]*B[j,k]*x[k]";
const SIZES: &str = "A=f64[10,20] B=f64[20,30] x=f64[30]";

#[test]
fn sizes_decide_the_order() {
    let right_first = cost(CHAIN, SIZES, None).unwrap();
    assert_eq!((right_first.multiply_adds(), right_first.peak_bytes), (800.0, 160.0));
    assert_eq!(right_first.paths, [[[1, 2], [0, 1]]]);
    assert_eq!(cost(CHAIN, "A=f64[1,20] B=f64[20,3] x=f64[3]", None).unwrap().paths, [[[0, 1], [0, 1]]]);
}

#[test]
fn brackets_and_paths_fix_the_order() {
    assert_eq!(cost("r[i] := (A[i,j]*B[j,k])*x[k]", SIZES, None).unwrap().multiply_adds(), 6300.0);
    assert_eq!(cost(CHAIN, SIZES, Some(&[&[1, 0], &[0, 1]])).unwrap().multiply_adds(), 6300.0);
    assert_eq!(cost(CHAIN, SIZES, Some(&[&[0], &[0, 1, 2]])).unwrap().multiply_adds(), 800.0);
}

#[test]
fn a_path_that_does_not_fit_is_an_error() {
    let error = |path| cost(CHAIN, SIZES, Some(path)).unwrap_err().to_string();
    assert_eq!(error(&[&[0, 1]]), "the path joins 2 tensors, but no product has that many");
    assert_eq!(
        error(&[&[0, 1], &[0, 2]]),
        "step 2 of the path is [0, 2], but needs distinct positions below 2"
    );
    assert_eq!(
        error(&[&[1, 1], &[0, 1]]),
        "step 1 of the path is [1, 1], but needs distinct positions below 3"
    );
}

#[test]
fn a_long_ladder_is_zipped_up_rung_by_rung() {
    let rungs = (0..50).map(|n| format!("A[t{n},s{n},t{m}]*A[b{n},s{n},b{m}]", m = n + 1));
    let source = format!("e = E[t0,b0]*{}*E[t50,b50]", rungs.collect::<Vec<_>>().join("*"));
    let found = cost(&source, "A=f64[16,2,16] E=f64[16,16]", None).unwrap();
    assert!(found.multiply_adds() <= 100.0 * 2.0 * 4096.0 + 256.0, "{found}");
}
