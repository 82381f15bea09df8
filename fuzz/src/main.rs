//! Hands libFuzzer's inputs to the check that the tests also run on the seeds.

#![no_main]

#[path = "../../tests/main/fuzz_target.rs"]
mod fuzz_target;

libfuzzer_sys::fuzz_target!(|text: &str| {
    fuzz_target::check(text);
});
