//! Serves the custom calls that XLA hands back.

#![allow(unsafe_code)]

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use lru::LruCache;
use tensorhlo_linalg::Routine;

use super::call::Call;
use super::kernels::{Context, Kernel, guarded, run_routine};
use crate::pjrt::RawBuffer;
use crate::types::DType;

/// A call, and the element type and length of each buffer, the result's last.
type Signature = (Call, Vec<(DType, usize)>);

/// The kernels that were used last, so that a loop searches for their boxes only once.
static KERNELS: LazyLock<Mutex<LruCache<Signature, Arc<Kernel>>>> =
    LazyLock::new(|| Mutex::new(LruCache::sparse(NonZeroUsize::new(1024).unwrap())));

pub(crate) fn run_call(
    attributes: &[(&str, &[i64])],
    reads: &[RawBuffer],
    writes: &[RawBuffer],
) -> Result<(), String> {
    guarded(|| {
        let unknown = "a custom call has unknown attributes or results";
        if let [("routine", words)] = attributes {
            let types = Vec::from_iter(reads.iter().chain(writes).map(|buffer| buffer.ty.clone()));
            let data = Vec::from_iter(reads.iter().chain(writes).map(|buffer| buffer.data));
            // SAFETY: XLA lends buffers of these types, and no other aliases a result.
            return unsafe {
                run_routine(Routine::decode(words).ok_or(unknown)?, &types, &data, reads.len())
            };
        }
        let (Some(call), [write]) = (Call::decode(attributes), writes) else { return Err(unknown.into()) };
        // An operand beyond those that the call reads is the result's old value, in the result's own memory.
        let reads = &reads[..reads.len().min(call.reads())];
        let rooms = reads.iter().chain([write]).map(|buffer| (buffer.ty.dtype, buffer.ty.len())).collect();
        let kernel = prepared((call, rooms))?;
        let pointers =
            [0, 1, 2].map(|i| reads.get(i).map_or(std::ptr::null(), |buffer| buffer.data.cast_const()));
        // SAFETY: XLA lends buffers of the stated types and sizes for the call, and no other aliases the result.
        unsafe { kernel.run(pointers, write.data) };
        Ok(())
    })?
}

fn prepared(signature: Signature) -> Result<Arc<Kernel>, String> {
    let kernels = || KERNELS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = kernels().get(&signature) {
        return Ok(known.clone());
    }
    let (call, rooms) = &signature;
    let kernel =
        Arc::new(Kernel::new(call, &rooms[..rooms.len() - 1], rooms[rooms.len() - 1], Context::FREE)?);
    kernels().put(signature, kernel.clone());
    Ok(kernel)
}
