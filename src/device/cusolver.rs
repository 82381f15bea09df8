//! Serves the solver's calls on NVIDIA GPUs. The plugin has no such handlers of its own.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock};

use libloading::Library;

use super::cuda::{DRIVER, Toolkit, call};
use super::solver::Job;
use crate::cache::lock;
use crate::cpu::guarded;
use crate::hlo::Method;
use crate::pjrt::{Frame, Handler};
use crate::types::DType;

type Handle = *mut c_void;
/// An address on the device.
type Place = *mut u8;

const LOWER_TRIANGLE: c_int = 0;

static LIBRARY: OnceLock<Library> = OnceLock::new();
/// By stream, the address of its cuSOLVER handle, or 0. Making one takes milliseconds, and a device has few streams.
static HANDLES: Mutex<BTreeMap<usize, Arc<Mutex<usize>>>> = Mutex::new(BTreeMap::new());

pub(super) struct CuSolver;

impl CuSolver {
    pub fn load(toolkit: &Toolkit) -> Result<(), String> {
        toolkit.solver().map(|library| _ = LIBRARY.set(library))
    }
}

impl Handler for CuSolver {
    fn call(frame: &Frame) -> Result<(), String> {
        guarded(|| {
            let (library, stream) = (LIBRARY.get().ok_or("cuSOLVER is not loaded")?, frame.stream()?);
            let slot = lock(&HANDLES).entry(stream.expose_provenance()).or_default().clone();
            let mut slot = lock(&slot);
            let mut handle: Handle = std::ptr::with_exposed_provenance_mut(*slot);
            // SAFETY: XLA has made the stream's context current, the lock keeps other threads off the handle, and
            // the lowering gives each job room for its results.
            unsafe {
                if handle.is_null() {
                    call!(library, "cusolverDnCreate", &raw mut handle => *mut Handle)?;
                    call!(library, "cusolverDnSetStream", handle => Handle, stream => Handle)?;
                    *slot = handle.expose_provenance();
                }
                Job::all(frame)?.iter().try_for_each(|job| queue(library, handle, frame, job))
            }
        })?
    }
}

/// `handle` works on the frame's stream, and each place of the job has room for what [`Method`] says.
unsafe fn queue(library: &Library, handle: Handle, frame: &Frame, job: &Job) -> Result<(), String> {
    let int =
        |n: usize| c_int::try_from(n).map_err(|_| format!("cuSOLVER takes no matrix with a side of {n}"));
    let (m, n, long, short) = (int(job.rows)?, int(job.columns)?, int(job.steps[0])?, int(job.steps[1])?);
    let (k, size, places) = (m.min(n), job.dtype.size(), &job.places);
    let (a, status) = (places[0], places[1]);
    // The four types of a routine differ only in what their pointers point to.
    let name = |real: &str, complex: &str| match job.dtype {
        DType::F32 => format!("cusolverDnS{real}"),
        DType::F64 => format!("cusolverDnD{real}"),
        DType::C64 => format!("cusolverDnC{complex}"),
        _ => format!("cusolverDnZ{complex}"),
    };
    let workspace = |len: c_int| {
        frame.scratch(usize::try_from(len).map_err(|_| "the matrix is too large for cuSOLVER")? * size)
    };
    let mut len: c_int = 0;
    // SAFETY: the signatures are those of `cusolverDn.h` and `cuda.h`, and the caller vouches for the places.
    unsafe {
        match job.method {
            // The QR iteration, since Jacobi's is several times slower on the graded spectra of tensor networks.
            Method::Svd => {
                let (name, vectors) = (name("gesvd", "gesvd"), if job.has_vectors { b'S' } else { b'N' });
                let [u, v] = [3, 4].map(|place| places.get(place).copied().unwrap_or(null_mut()));
                call!(library, name.clone() + "_bufferSize", handle => Handle, m => c_int, n => c_int,
                    &raw mut len => *mut c_int)?;
                let work = workspace(len)?;
                call!(library, name, handle => Handle, vectors => u8, vectors => u8, m => c_int, n => c_int,
                    a => Place, long => c_int, places[2] => Place, u => Place, long => c_int, v => Place,
                    short => c_int, work.data => Place, len => c_int, null_mut() => Place, status => Place)
            }
            Method::Eigh => {
                let (name, vectors) = (name("syevd", "heevd"), c_int::from(job.has_vectors));
                call!(library, name.clone() + "_bufferSize", handle => Handle, vectors => c_int,
                    LOWER_TRIANGLE => c_int, n => c_int, a => Place, long => c_int, places[2] => Place,
                    &raw mut len => *mut c_int)?;
                let work = workspace(len)?;
                call!(library, name, handle => Handle, vectors => c_int, LOWER_TRIANGLE => c_int, n => c_int,
                    a => Place, long => c_int, places[2] => Place, work.data => Place, len => c_int, status => Place)
            }
            Method::Qr => {
                let (reflect, expand) = (name("geqrf", "geqrf"), name("orgqr", "ungqr"));
                let stream = frame.stream()?;
                let (q, factors, mut more): (_, _, c_int) = (places[2], workspace(k)?, 0);
                call!(library, reflect.clone() + "_bufferSize", handle => Handle, m => c_int, n => c_int,
                    a => Place, long => c_int, &raw mut len => *mut c_int)?;
                call!(library, expand.clone() + "_bufferSize", handle => Handle, m => c_int, k => c_int, k => c_int,
                    q => Place, long => c_int, factors.data => Place, &raw mut more => *mut c_int)?;
                let (work, len) = (workspace(len.max(more))?, len.max(more));
                call!(library, reflect, handle => Handle, m => c_int, n => c_int, a => Place, long => c_int,
                    factors.data => Place, work.data => Place, len => c_int, status => Place)?;
                call!(DRIVER.as_ref().map_err(String::clone)?, "cuMemcpyDtoDAsync_v2", q => Place, a => Place,
                    k as usize * job.steps[0] * size => usize, stream => Handle)?;
                call!(library, expand, handle => Handle, m => c_int, k => c_int, k => c_int, q => Place,
                    long => c_int, factors.data => Place, work.data => Place, len => c_int, status => Place)
            }
        }
    }
}
