//! The PJRT C API behind a small safe wrapper.

#![allow(unsafe_code)]

mod api;
mod buffer;
mod client;
mod executable;
mod ffi;
mod options;
mod sys;

pub(crate) use buffer::{Buffer, Mapped};
pub(crate) use client::Client;
pub(crate) use executable::Executable;
pub(crate) use ffi::{Frame, Handler, RawBuffer};
pub(crate) use options::{GpuOptions, Setting, Value};
