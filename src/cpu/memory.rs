//! Host memory: aligned buffers, and a bounded pool of the large ones.
//!
//! A fresh page costs more than the arithmetic done on it, so large buffers are kept for the next call.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::cache::lock;
use crate::{Error, Result, error};

/// A cache line, and what PJRT needs in order to borrow memory without a copy.
pub(crate) const ALIGNMENT: usize = 64;

/// Smaller blocks come in powers of two, and each thread keeps one of each size.
const POOLED_FROM: usize = 16 << 10;
const POOL_BYTES: usize = 1 << 30;
const POOL_BLOCKS: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Oldest first.
static POOL: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());

thread_local! {
    static SPARE: [Cell<Vec<u8>>; POOLED_FROM.ilog2() as usize + 1] = const { [const { Cell::new(Vec::new()) }; _] };
}

/// Aligned bytes.
pub(crate) struct Buffer {
    block: Vec<u8>,
    start: usize,
    len: usize,
}

impl Buffer {
    /// `len` bytes with any contents.
    #[inline]
    pub fn new(len: usize) -> Result<Self> {
        let needed = len + ALIGNMENT;
        let block = if needed < POOLED_FROM {
            small_block(needed.next_power_of_two())
        } else {
            large_block(needed + 1)?
        };
        Ok(Self { start: block.as_ptr().addr().wrapping_neg() % ALIGNMENT, block, len })
    }
}

fn pool() -> MutexGuard<'static, VecDeque<Vec<u8>>> {
    lock(&POOL)
}

#[inline]
fn small_block(len: usize) -> Vec<u8> {
    let spare = SPARE.try_with(|spare| spare[len.ilog2() as usize].take()).unwrap_or_default();
    if spare.is_empty() { vec![0; len] } else { spare }
}

fn large_block(len: usize) -> Result<Vec<u8>> {
    {
        let mut pool = pool();
        let fits =
            pool.iter().enumerate().rev().filter(|(_, block)| (len..=len + len / 2).contains(&block.len()));
        if let Some(block) =
            fits.min_by_key(|(_, block)| block.len()).map(|(at, _)| at).and_then(|at| pool.remove(at))
        {
            return Ok(block);
        }
    }
    let block = bytemuck::try_zeroed_vec::<u8>(len).or_else(|()| {
        pool().clear();
        bytemuck::try_zeroed_vec(len)
    });
    let mut block = block.map_err(|()| {
        Error::Memory(format!("out of memory: could not allocate {}", error::bytes(len as f64)))
    })?;
    let skip = block.as_ptr().align_offset(HUGE_PAGE);
    #[cfg(target_os = "linux")]
    if let Some(pages) = block.get_mut(skip..).filter(|pages| pages.len() >= HUGE_PAGE) {
        // SAFETY: the range is ours, and this advice leaves its contents alone. If it fails, pages stay small.
        unsafe {
            libc::madvise(pages.as_mut_ptr().cast(), pages.len() / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE)
        };
    }
    Ok(block)
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.block.len() <= POOLED_FROM {
            let _ = SPARE.try_with(|spare| {
                spare[self.block.len().ilog2() as usize].set(std::mem::take(&mut self.block))
            });
        } else if self.block.len() <= POOL_BYTES {
            let mut pool = pool();
            pool.push_back(std::mem::take(&mut self.block));
            while pool.len() > POOL_BLOCKS || pool.iter().map(Vec::len).sum::<usize>() > POOL_BYTES {
                pool.pop_front();
            }
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.block[self.start..][..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.block[self.start..][..self.len]
    }
}

/// Places buffers in one block, such that none overlap while in use. `stages` lists the buffers that each stage
/// uses, and `bytes` has the sizes of those to place. Returns their offsets, and the size of the block.
pub(super) fn pack(stages: &[Vec<usize>], bytes: &[Option<usize>]) -> (Vec<Option<usize>>, usize) {
    let mut lives = vec![(usize::MAX, 0); bytes.len()];
    for (time, buffers) in stages.iter().enumerate() {
        buffers.iter().for_each(|buffer| lives[*buffer] = (lives[*buffer].0.min(time), time));
    }
    let used = (0..bytes.len()).filter(|buffer| lives[*buffer].0 < stages.len());
    let mut buffers = Vec::from_iter(used.filter_map(|buffer| Some((buffer, bytes[buffer]?))));
    // Where keeping track of a buffer would take more than the buffer, it shares with none.
    let apart = Vec::from_iter(
        buffers.extract_if(.., |(buffer, bytes)| 16 * (lives[*buffer].1 - lives[*buffer].0) > 1024 + *bytes),
    );
    // Placing the largest first leaves gaps that the small ones fill.
    buffers.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    let (mut offsets, mut total) = (vec![None; bytes.len()], 0);
    // By stage, the ranges that are in use, and those of them that begin there.
    let [mut in_use, mut begun] = [(); 2].map(|()| vec![Vec::<(usize, usize)>::new(); stages.len()]);
    for (buffer, bytes) in buffers {
        let (size, (first, last)) = (bytes.next_multiple_of(ALIGNMENT), lives[buffer]);
        let mut taken = begun[first + 1..=last].concat();
        taken.extend(&in_use[first]);
        taken.sort_unstable();
        let offset = taken
            .into_iter()
            .fold(0, |free, (start, end)| if free + size <= start { free } else { free.max(end) });
        in_use[first..=last]
            .iter_mut()
            .chain([&mut begun[first]])
            .for_each(|ranges| ranges.push((offset, offset + size)));
        (offsets[buffer], total) = (Some(offset), total.max(offset + size));
    }
    for (buffer, bytes) in apart {
        (offsets[buffer], total) = (Some(total), total + bytes.next_multiple_of(ALIGNMENT));
    }
    (offsets, total)
}

/// The bytes of memory that this process can have.
pub(crate) fn physical_memory() -> f64 {
    static BYTES: LazyLock<f64> = LazyLock::new(|| {
        // SAFETY: `sysconf` has no preconditions.
        let machine =
            unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as f64 * libc::sysconf(libc::_SC_PAGESIZE) as f64 };
        // Containers and batch systems set their limit on the control group, or on one above it.
        let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let own = Path::new(groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
        let limit = |group| {
            std::fs::read_to_string(Path::new("/sys/fs/cgroup").join(group).join("memory.max"))
                .ok()?
                .trim()
                .parse()
                .ok()
        };
        // Those of `ulimit` also count code, stacks and reserves.
        let of_process = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
            let mut limits = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
            // SAFETY: `limits` is live, and stays as it is if the call fails.
            unsafe { libc::getrlimit(resource, &raw mut limits) };
            0.75 * limits.rlim_cur as f64
        });
        own.ancestors().filter_map(limit).chain(of_process).fold(machine, f64::min)
    });
    *BYTES
}
