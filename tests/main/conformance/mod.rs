//! What every device must pass: `TENSORHLO_TEST_DEVICE=gpu cargo test --test main conformance`.
//!
//! The default is `xla`, the CPU plugin on a GPU's path through the code. On another device, that plugin is not needed.

mod at_size;
mod groups;
mod residence;
mod solvers;

use std::cell::RefCell;
use std::sync::{RwLock, RwLockReadGuard};

use tensorhlo::{Device, Engine};

use crate::support::DEVICE;

fn name() -> String {
    std::env::var("TENSORHLO_TEST_DEVICE").unwrap_or("xla".into())
}

/// One test fills the device's memory, and must have it to itself.
static MEMORY: RwLock<()> = RwLock::new(());
thread_local!(static SHARE: RefCell<Option<RwLockReadGuard<'static, ()>>> = const { RefCell::new(None) });

fn device() -> Device {
    SHARE.with_borrow_mut(|share| {
        _ = share.get_or_insert_with(|| MEMORY.read().unwrap_or_else(|own| own.into_inner()))
    });
    name().parse().unwrap()
}

/// Tests of the other modules, with all their work on the device.
macro_rules! borrowed {
    ($($module:ident: $($test:ident)*;)*) => {$(
        mod $module {$(
            #[test]
            fn $test() -> impl std::process::Termination {
                super::DEVICE.set(Some(super::device()));
                let outcome = super::Engine::Device(super::device()).scope(crate::$module::$test);
                super::DEVICE.set(None);
                outcome
            }
        )*}
    )*};
}

borrowed! {
    functions: values_and_slopes_agree_with_mpmath narrow_types_agree_with_double_precision
        branch_cuts_infinities_and_nan powers_with_an_operand_as_exponent the_curvature_of_tanh_vanishes_far_out
        the_hyperbolic_sine_of_an_imaginary_angle_is_its_sine the_norm_of_an_infinite_vector_is_infinite;
    range: a_scalar_stays_on_its_side_of_a_product scalars_of_different_statements_are_not_multiplied_out_of_range
        divisors_stay_apart a_common_factor_takes_nothing_out_of_range;
    long_sums: a_long_dot_product_on_the_portable_target long_sums_of_every_form_on_the_portable_target
        slices_add_up_in_more_than_half_precision a_chain_of_terms_in_half_precision_is_rounded_once;
    exponents: small_elements_that_meet_large_ones_count a_loss_that_decides_the_result_is_an_error;
    notation: scalars functions_agree_with_the_standard_library division_is_division for_chemists
        water_from_its_orbital_energies;
    tensors: arithmetic slices_and_concatenation networks_known_at_run_time;
    macro_forms: expressions views_of_any_stride writing_in_place blocks;
    pitfalls: diagonals empty_sums_and_lone_scalars a_zero_beta_never_reads_the_target;
    jit: tuples_vectors_and_scalars_go_in_and_out captured_tensors_and_nested_traces;
    operators: each_operator_on_a_known_function complex_conventions derivatives_nest_to_any_order
        a_derivative_taken_once_may_branch_on_values;
    diagonal: functions_and_sums_stay_diagonal its_tangents_and_gradients_are_diagonal;
    factorizations: svd truncated_svd eigh eig qr_and_lq polar_and_null_spaces solve_inverse_and_functions
        bad_matrices_are_errors_that_name_the_operation;
    factorization_derivatives: gradients_at_equal_and_zero_values_hold_at_any_scale;
    factorization_notation: a_factorization_that_fails_names_its_statement;
    hard_matrices: qr_keeps_a_small_column;
    truncation: a_filter_keeps_the_vectors_of_its_values the_kept_sizes_select_the_next_stage;
    tensorkit: contractions;
    symmetric: for_bosons_every_network_commutes_with_the_dense_form
        free_fermions_on_a_ring_feel_their_signs two_spins_have_a_singlet_and_a_triplet;
    krylov: symmetric_tensors_have_their_own_inner_product;
}

#[test]
fn random_programs() {
    crate::random_programs::agree(60, &[Engine::Device(device())]);
}

#[test]
fn random_derivatives() {
    crate::derivatives::random_expressions(20, &[Engine::Device(device())]);
}
