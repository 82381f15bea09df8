//! One round of a race between trees, on all threads, and on all members of a team if there is one.

use std::cell::Cell;

use fastrand::Rng;

use super::{Order, Work};

#[derive(Clone)]
pub(super) struct Entry {
    pub order: Order,
    /// If it is sliced: each label, with the prime that its extent is divided by.
    pub cuts: Vec<[usize; 2]>,
    /// Of all slices together, in bits.
    pub cost: f64,
    /// What it took to find.
    pub work: Work,
}

/// Processes that make the same searches in step, and so can deal out the tasks.
pub(crate) struct Team {
    pub member: usize,
    pub size: usize,
    pub complete: Box<Complete>,
}

/// Fills in the lists that other members have made, which are empty here. It may add zeros at their ends.
type Complete = dyn Fn(Vec<Vec<u64>>) -> Vec<Vec<u64>>;

thread_local!(static TEAM: Cell<Option<Team>> = const { Cell::new(None) });

impl Team {
    /// Calls `plan`, whose searches then find the same orders as alone, only sooner.
    pub fn scope<R>(self, plan: impl FnOnce() -> R) -> R {
        TEAM.set(Some(self));
        let result = plan();
        TEAM.set(None);
        result
    }
}

/// Runs `size` tasks, each with its own seed, and sorts their results by cost.
pub(super) fn heat(size: usize, rng: &mut Rng, task: impl Fn(usize, Rng) -> Entry + Sync) -> Vec<Entry> {
    let (team, rngs) = (TEAM.take(), Vec::from_iter((0..size).map(|_| rng.fork())));
    let (member, members) = team.as_ref().map_or((0, 1), |team| (team.member, team.size));
    let own_tasks = rngs.into_iter().enumerate().skip(member).step_by(members);
    let threads = tensorhlo_machine::threads();
    let own_entries = tensorhlo_machine::map(own_tasks, threads, |(index, rng)| task(index, rng));
    let mut entries: Vec<Entry> = match &team {
        None => own_entries,
        Some(team) => {
            let mut lists = vec![Vec::new(); size];
            for (list, entry) in lists.iter_mut().skip(member).step_by(members).zip(own_entries) {
                *list = entry.encode();
            }
            (team.complete)(lists).iter().map(|words| Entry::decode(words)).collect()
        }
    };
    TEAM.set(team);
    entries.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    entries
}

impl Entry {
    /// Its cost is not known yet.
    pub fn new(order: Order) -> Self {
        Self { order, cuts: Vec::new(), cost: f64::INFINITY, work: 0 }
    }

    fn encode(self) -> Vec<u64> {
        let head = [self.cost.to_bits(), self.work, self.order.len() as u64, self.cuts.len() as u64];
        head.into_iter().chain(self.order.into_iter().chain(self.cuts).flatten().map(|n| n as u64)).collect()
    }

    fn decode(words: &[u64]) -> Self {
        let mut pairs = words[4..].chunks_exact(2).map(|pair| [pair[0] as usize, pair[1] as usize]);
        let [order, cuts] = [words[2], words[3]].map(|len| pairs.by_ref().take(len as usize).collect());
        Self { order, cuts, cost: f64::from_bits(words[0]), work: words[1] }
    }
}
