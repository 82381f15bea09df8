//! The custom calls that factorize on a device; [`Method`] says what they take and give.
//!
//! They do no more than LAPACK would. Scaling, order and gauge are StableHLO around them, so with a stand-in on the
//! host, the CPU plugin runs all the rest of what a GPU does.

#![allow(unsafe_code)]

use tensorhlo_linalg::{Kind, Order, Routine};

use crate::cpu::guarded;
use crate::hlo::Method;
use crate::pjrt::{Frame, Handler, RawBuffer};
use crate::types::{DType, Number, Type, c128};

/// One matrix of a call, by columns.
pub(super) struct Job {
    pub method: Method,
    pub dtype: DType,
    pub rows: usize,
    pub columns: usize,
    /// The steps between the columns of matrices with as many rows as this one, and with `min(rows, columns)`.
    pub steps: [usize; 2],
    pub has_vectors: bool,
    /// Where its part of each result starts.
    pub places: Vec<*mut u8>,
}

impl Job {
    pub fn all(frame: &Frame) -> Result<Vec<Self>, String> {
        let list =
            |name: &str| frame.attributes.iter().find(|(key, _)| *key == name).map(|(_, words)| *words);
        let (Some(&[method, has_vectors, long, short]), Some(shapes)) = (list("job"), list("shapes")) else {
            return Err("a solver's call has unknown attributes".into());
        };
        let shapes: &[[i64; 2]] = shapes.as_chunks().0;
        let job = |(k, [rows, columns]): (usize, &[i64; 2])| {
            let place =
                |RawBuffer { ty, data }: &RawBuffer| data.wrapping_add(k * (ty.byte_len() / shapes.len()));
            Self {
                method: Method::ALL[method as usize],
                dtype: frame.results[0].ty.dtype,
                rows: *rows as usize,
                columns: *columns as usize,
                steps: [long as usize, short as usize],
                has_vectors: has_vectors != 0,
                places: frame.results.iter().map(place).collect(),
            }
        };
        Ok(shapes.iter().enumerate().map(job).collect())
    }
}

/// Serves the calls on the host.
pub(super) struct StandIn;

impl Handler for StandIn {
    fn call(frame: &Frame) -> Result<(), String> {
        // SAFETY: the lowering gives each job room for its results.
        guarded(|| Job::all(frame)?.iter().try_for_each(|job| unsafe { stand_in(job) }))?
    }
}

/// Each place of the job has room for what [`Method`] says.
unsafe fn stand_in(job: &Job) -> Result<(), String> {
    let Job { method, dtype, rows, columns, steps: [long, short], has_vectors, ref places } = *job;
    let (size, matrix) = (rows.min(columns), |rows, columns| Type::new(dtype, &[rows, columns]));
    let decompose = |kind, order| Routine::Decompose { kind, order, lifts: false, checks: false };
    // For each result of the routine: its type, its place, and the step between its columns.
    let values = (Type::new(dtype.real(), &[1, size]), 2, 1);
    let (routine, mut results) = match method {
        Method::Svd => (
            decompose(Kind::Svd, Order::Largest),
            vec![values, (matrix(rows, size), 3, long), (matrix(size, columns), 4, short)],
        ),
        Method::Eigh => (decompose(Kind::Eigh, Order::Lowest), vec![values, (matrix(size, size), 0, long)]),
        Method::Qr => (Routine::Qr, vec![(matrix(rows, size), 2, long), (matrix(size, columns), 0, long)]),
    };
    results.truncate(if has_vectors { 3 } else { 1 });
    let elements = |ty: &Type, place: usize, step: usize| {
        let (start, columns, size) = (places[place], ty.shape[1], ty.dtype.size());
        // SAFETY: the caller vouches for the place, and no two of these slices live at once.
        (0..ty.len()).map(move |i| unsafe {
            std::slice::from_raw_parts_mut(start.add((i % columns * step + i / columns) * size), size)
        })
    };
    let types =
        Vec::from_iter([matrix(rows, columns)].into_iter().chain(results.iter().map(|own| own.0.clone())));
    let mut cells = Vec::from_iter(types.iter().map(|ty| vec![c128::ZERO; ty.len()]));
    let mut data = Vec::from_iter(
        cells.iter_mut().zip(&types).map(|(cells, ty)| &mut bytemuck::cast_slice_mut(cells)[..ty.byte_len()]),
    );
    let a: &mut [u8] = data.remove(0);
    a.chunks_mut(dtype.size())
        .zip(elements(&types[0], 0, long))
        .for_each(|(to, from)| to.copy_from_slice(from));
    crate::ir::run_routine((routine, None), &types, [&*a], data.iter_mut().map(|bytes| &mut **bytes))?;
    for ((ty, place, step), bytes) in results.iter().zip(data) {
        // The factors change their signs, since a library fixes no gauge.
        let sign = if *place == 2 && method != Method::Qr { Number::ONE } else { -Number::ONE };
        for (to, number) in elements(ty, *place, *step).zip(ty.dtype.numbers(bytes)) {
            to.copy_from_slice(&bytemuck::bytes_of(&ty.dtype.cell(sign * number))[..ty.dtype.size()]);
        }
    }
    // SAFETY: the second result is one `i32` for each job.
    unsafe { places[1].cast::<i32>().write(0) };
    Ok(())
}
