//! The PJRT C API behind a small safe wrapper, and the plugin that implements it.

#![allow(unsafe_code)]

mod client;
mod ffi;
mod plugin;
mod sys;

pub(crate) use client::{Client, Executable, Output};
pub(crate) use ffi::{Handler, RawBuffer};
pub(crate) use plugin::locate;
