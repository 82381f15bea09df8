//! Einsum strings mean what they mean in NumPy, which gave the expected values.

use tensorhlo::{Engine, Notation, Options, Tensor};

use crate::support::{real, values};

/// `arange(1, n + 1)` in each of `shapes`.
#[track_caller]
fn gives(text: &str, shapes: &[&[usize]], shape: &[usize], expected: &[f64]) {
    let counting = |shape: &&[usize]| {
        real(shape, &Vec::from_iter((1..=shape.iter().product::<usize>()).map(|n| n as f64)))
    };
    let operands: Vec<Tensor> = shapes.iter().map(counting).collect();
    let types: Vec<_> =
        ["a", "b", "c"].into_iter().zip(operands.iter().map(|t| t.ty().clone().into())).collect();
    let program = Notation::einsum(text).unwrap().program(&types, &Options::default()).unwrap();
    for engine in Engine::ALL {
        let result = program.load(engine).unwrap().run(&operands).unwrap().remove(0);
        assert_eq!(
            (result.shape(), values(&result)),
            (shape, values(&real(shape, expected))),
            "{text} on {engine:?}"
        );
    }
}

#[test]
fn the_implicit_output_is_sorted() {
    gives("ba", &[&[2, 3]], &[3, 2], &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
    gives("aB", &[&[1, 2]], &[2, 1], &[1.0, 2.0]);
    gives("ij, j", &[&[2, 2], &[2]], &[2], &[5.0, 11.0]);
    gives("ii", &[&[2, 2]], &[], &[5.0]);
}

#[test]
fn labels_left_out_are_summed() {
    gives("ij->j", &[&[2, 3]], &[3], &[5.0, 7.0, 9.0]);
    gives("i,j,->", &[&[2], &[3], &[]], &[], &[18.0]);
}

#[test]
fn an_ellipsis_aligns_from_the_right() {
    gives("...i,...i->...", &[&[2, 2, 2], &[2, 2]], &[2, 2], &[5.0, 25.0, 17.0, 53.0]);
    gives("i...i", &[&[2, 3, 2]], &[3], &[9.0, 13.0, 17.0]);
    gives("i...->...i", &[&[2]], &[2], &[1.0, 2.0]);
}

#[test]
fn an_axis_of_size_one_broadcasts() {
    gives("ij,ij->ij", &[&[1, 2], &[2, 1]], &[2, 2], &[1.0, 2.0, 2.0, 4.0]);
    gives("i,i->", &[&[1], &[3]], &[], &[6.0]);
    gives("...,...", &[&[2, 1], &[3]], &[2, 3], &[1.0, 2.0, 3.0, 2.0, 4.0, 6.0]);
}

#[test]
fn any_character_is_a_label() {
    gives("×\u{a0},\u{a0}#->#×", &[&[1, 2], &[2, 2]], &[2, 1], &[7.0, 10.0]);
}
