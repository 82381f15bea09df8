//! Groups values into multiplets.

/// For each of `count` values, the first value of its multiplet.
///
/// A multiplet holds all values that a chain of close pairs links. Closeness alone is not transitive, and the rules
/// for higher derivatives hold only if the product of two matrices with a block for each multiplet is another one.
pub(super) fn multiplets(count: usize, are_close: impl Fn(usize, usize) -> bool) -> Vec<usize> {
    let mut firsts = vec![None; count];
    for first in 0..count {
        if firsts[first].is_some() {
            continue;
        }
        firsts[first] = Some(first);
        let mut open = vec![first];
        while let Some(member) = open.pop() {
            for (other, other_first) in firsts.iter_mut().enumerate().skip(first) {
                if other_first.is_none() && are_close(member, other) {
                    *other_first = Some(first);
                    open.push(other);
                }
            }
        }
    }
    firsts.into_iter().flatten().collect()
}
