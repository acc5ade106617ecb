//! Keeps a dictionary from containing itself, since reference counting would never free it.

use super::Id;
use std::collections::BTreeSet;

pub struct Bounds {
    pub depth: u32,
    pub edges: u32,
}

/// Whether `target` is among `first` or is reachable from them. A search that exceeds its bounds answers true.
pub fn may_reach<Children: Iterator<Item = Id>>(
    first: impl Iterator<Item = Id>,
    target: Id,
    mut bounds: Bounds,
    children: impl Fn(Id) -> Children,
) -> bool {
    let mut seen = BTreeSet::from_iter(first);
    let mut level = Vec::from_iter(seen.iter().copied());
    for _ in 0..bounds.depth {
        if level.is_empty() || seen.contains(&target) {
            break;
        }
        for child in std::mem::take(&mut level).into_iter().flat_map(&children) {
            let Some(left) = bounds.edges.checked_sub(1) else { return true };
            bounds.edges = left;
            level.extend(seen.insert(child).then_some(child));
        }
    }
    !level.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn no_cycle_is_missed_and_with_room_to_search_none_is_made_up() {
        let edges = prop::collection::vec((0..8u64, 0..8u64), 0..14);
        property::check((edges, 0..8u64, 1..4u32, 1..8u32), |(edges, first, depth, most_edges)| {
            let mut reached = BTreeSet::from([first]);
            for (from, to) in edges.iter().cycle().take(8 * edges.len()) {
                reached.extend(reached.contains(from).then_some(*to));
            }
            let children = |id| edges.iter().filter(move |(from, _)| *from == id).map(|(_, to)| *to);
            let search = |depth, edges| may_reach([first].into_iter(), 0, Bounds { depth, edges }, children);
            prop_assert_eq!(search(9, 100), reached.contains(&0));
            prop_assert!(search(depth, most_edges) || !reached.contains(&0));
            Ok(())
        });
    }
}
