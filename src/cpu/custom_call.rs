//! Serves the custom calls that XLA hands back.

#![allow(unsafe_code)]

use std::sync::Arc;

use tensorhlo_linalg::Routine;

use super::call::Call;
use super::kernels::{Context, Kernel, guarded, run_routine};
use crate::cache::Cache;
use crate::pjrt::RawBuffer;
use crate::types::DType;

/// A call, and the element type and length of each buffer, the result's last.
type Signature = (Call, Vec<(DType, usize)>);

/// The kernels that were used last, so that a loop searches for their boxes only once.
static KERNELS: Cache<Kernel, Signature> = Cache::new();

pub(crate) fn run_call(
    attributes: &[(&str, &[i64])],
    reads: &[RawBuffer],
    writes: &[RawBuffer],
) -> Result<(), String> {
    guarded(|| {
        let unknown = "a custom call has unknown attributes or results";
        let list = |name: &str| attributes.iter().find(|(key, _)| *key == name).map(|(_, words)| *words);
        if let Some(words) = list("routine") {
            let types = Vec::from_iter(reads.iter().chain(writes).map(|buffer| buffer.ty.clone()));
            let data = Vec::from_iter(reads.iter().chain(writes).map(|buffer| buffer.data));
            let blocks = list("shapes").map(|words| {
                let shapes = Vec::from_iter(
                    words.as_chunks().0.iter().map(|shape: &[i64; 2]| shape.map(|extent| extent as usize)),
                );
                let count = shapes.len() / types.len();
                Vec::from_iter((0..types.len()).map(|k| shapes[k * count..][..count].to_vec()))
            });
            // SAFETY: XLA lends buffers of these types, and no other aliases a result.
            let outcome = unsafe {
                run_routine(
                    (Routine::decode(words).ok_or(unknown)?, blocks.as_deref()),
                    &types,
                    &data,
                    reads.len(),
                )
            };
            return outcome.map_err(|cause| {
                let statement = list("statement").unwrap_or_default().iter();
                cause + &String::from_iter(statement.filter_map(|code| char::from_u32(*code as u32)))
            });
        }
        let (Some(call), [write]) = (Call::decode(attributes), writes) else { return Err(unknown.into()) };
        // An operand beyond those that the call reads is the result's old value, in the result's own memory.
        let reads = &reads[..reads.len().min(call.reads())];
        let rooms = reads.iter().chain([write]).map(|buffer| (buffer.ty.dtype, buffer.ty.len())).collect();
        let kernel = prepared((call, rooms))?;
        let pointers =
            [0, 1, 2].map(|i| reads.get(i).map_or(std::ptr::null(), |buffer| buffer.data.cast_const()));
        // SAFETY: XLA lends buffers of the stated types and sizes for the call. The result overlaps only its own
        // old value, which is not among `reads` unless the call scales it in place.
        unsafe { kernel.run(pointers, write.data) };
        Ok(())
    })?
}

fn prepared(signature: Signature) -> Result<Arc<Kernel>, String> {
    if let Some(known) = KERNELS.get(&signature) {
        return Ok(known);
    }
    let (call, rooms) = &signature;
    let kernel = Kernel::new(call, &rooms[..rooms.len() - 1], rooms[rooms.len() - 1], Context::FREE)?;
    let bytes = call.table.as_ref().map_or(0, |table| 2 * table.bytes());
    Ok(KERNELS.put(signature, kernel, bytes))
}
