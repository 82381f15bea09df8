//! Sets of the numbers below `64 * WORDS`. The fixed width lets every operation run without a branch.

#[derive(Clone, Copy)]
pub(super) struct Set<const WORDS: usize>([u64; WORDS]);

impl<const WORDS: usize> Set<WORDS> {
    pub fn of(members: impl IntoIterator<Item = usize>) -> Self {
        let mut words = [0; WORDS];
        members.into_iter().for_each(|member| words[member / 64] |= 1 << (member % 64));
        Self(words)
    }

    pub fn union(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] | other.0[i]))
    }

    pub fn meets(&self, other: &Self) -> bool {
        (0..WORDS).fold(0, |any, i| any | self.0[i] & other.0[i]) != 0
    }

    pub fn within(&self, other: &Self) -> bool {
        (0..WORDS).fold(0, |any, i| any | self.0[i] & !other.0[i]) == 0
    }

    pub fn has(&self, member: u16) -> bool {
        // The remainder spares a bounds check.
        self.0[usize::from(member) / 64 % WORDS] >> (member % 64) & 1 != 0
    }
}
