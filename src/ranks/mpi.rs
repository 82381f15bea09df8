//! The few things that ranks ask of MPI.

use mpi::collective::SystemOperation;
use mpi::environment::{Threading, Universe};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};

use crate::ir::Exchange;
use crate::{DType, Result};

pub(super) const ALONE: &str = "it finds no other; the launcher must suit the MPI library of the build";

/// The bytes of one message. MPI counts elements in 32 bits.
const CHUNK: usize = 1 << 26;

pub(super) struct World {
    pub rank: usize,
    pub count: usize,
    /// The same among those on this machine.
    pub local_rank: usize,
    pub local_count: usize,
    /// Our own, so that no message meets one of the caller's.
    all: SimpleCommunicator,
    /// Ends MPI when it is dropped, unless the caller has started that.
    _universe: Option<Universe>,
}

impl World {
    /// `None` without a launcher, since MPI takes a good part of a second to start alone.
    pub fn join() -> Result<Option<Self>> {
        if super::launched().is_none() {
            return Ok(None);
        }
        if mpi::environment::is_finalized() {
            return Err(crate::Error::Argument(
                "MPI cannot start twice, so a process has one `Ranks::job`".into(),
            ));
        }
        let _universe = mpi::initialize_with_threading(Threading::Funneled).map(|(universe, _)| universe);
        let all = SimpleCommunicator::world().duplicate();
        let local = all.split_shared(0);
        let [rank, count, local_rank, local_count] =
            [all.rank(), all.size(), local.rank(), local.size()].map(|n| n as usize);
        Ok(Some(Self { rank, count, local_rank, local_count, all, _universe }))
    }

    /// The least and the greatest of the ranks' numbers.
    pub fn range(&self, own: u64) -> [u64; 2] {
        let mut all = vec![0; self.count];
        self.all.all_gather_into(&own, &mut all[..]);
        all.sort_unstable();
        [all[0], all[self.count - 1]]
    }

    /// `bytes` holds real numbers of at least 32 bits.
    pub fn exchange(&self, how: Exchange, dtype: DType, bytes: &mut [u8]) {
        for chunk in bytes.chunks_mut(CHUNK) {
            match dtype {
                _ if how == Exchange::First => self.all.process_at_rank(0).broadcast_into(chunk),
                DType::I32 => self.reduce::<i32>(how, chunk),
                DType::I64 => self.reduce::<i64>(how, chunk),
                DType::F32 => self.reduce::<f32>(how, chunk),
                _ => self.reduce::<f64>(how, chunk),
            }
        }
    }

    fn reduce<T: Equivalence + bytemuck::Pod>(&self, how: Exchange, bytes: &mut [u8]) {
        let numbers = bytemuck::cast_slice_mut::<u8, T>(bytes);
        let operation = if how == Exchange::Sum { SystemOperation::sum() } else { SystemOperation::max() };
        self.all.all_reduce_into(&numbers.to_owned()[..], numbers, operation);
    }

    pub fn abort(&self) -> ! {
        SimpleCommunicator::world().abort(1)
    }
}
