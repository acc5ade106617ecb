//! Chooses the functions that check for preemption on entry, so that direct calls cannot keep the guest from a check.
//!
//! Every cycle of calls gets one. Calls without a cycle can still fan out exponentially, so a function also gets a
//! check if it would otherwise stand for too much code.

use std::collections::{BTreeMap, BTreeSet};

/// In bytes of WebAssembly, with each call counted as the code that it runs. This takes some tens of microseconds.
const MAX_UNCHECKED_BYTES: u64 = 256 << 10;

/// Imports are not in it.
#[derive(Default)]
pub struct CallGraph(BTreeMap<u32, Function>);

#[derive(Default)]
struct Function {
    bytes: u64,
    /// One for each call site.
    callees: Vec<u32>,
}

/// A depth-first search. Every cycle has a call that leads back to a function which the search has not finished.
#[derive(Default)]
struct Search {
    /// How much code a call of each function can run without a check. None while it is being searched.
    costs: BTreeMap<u32, Option<u64>>,
    checked: BTreeSet<u32>,
}

impl CallGraph {
    pub fn add_function(&mut self, function: u32, bytes: u64) {
        self.0.entry(function).or_default().bytes = bytes;
    }

    pub fn add_call(&mut self, caller: u32, callee: u32) {
        self.0.entry(caller).or_default().callees.push(callee);
    }

    pub fn functions_to_check(&self) -> BTreeSet<u32> {
        let mut search = Search::default();
        for &function in self.0.keys() {
            self.cost(function, &mut search);
        }
        search.checked
    }

    /// None if the function is still being searched, so that this call of it closes a cycle.
    fn cost(&self, index: u32, search: &mut Search) -> Option<u64> {
        let Some(function) = self.0.get(&index) else { return Some(0) };
        if let Some(known) = search.costs.get(&index) {
            return *known;
        }
        search.costs.insert(index, None);
        let mut cost = function.bytes;
        for &callee in &function.callees {
            cost = cost.saturating_add(self.cost(callee, search).unwrap_or(u64::MAX));
        }
        if cost > MAX_UNCHECKED_BYTES {
            search.checked.insert(index);
            cost = 0;
        }
        search.costs.insert(index, Some(cost));
        Some(cost)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The most code that a call of `function` runs outside checked functions. It fails on a cycle without a check.
    fn unchecked_bytes(graph: &CallGraph, checked: &BTreeSet<u32>, function: u32, depth: usize) -> u64 {
        assert!(depth <= graph.0.len(), "a cycle has no check");
        if checked.contains(&function) {
            return 0;
        }
        let Function { bytes, callees } = &graph.0[&function];
        bytes + callees.iter().map(|callee| unchecked_bytes(graph, checked, *callee, depth + 1)).sum::<u64>()
    }

    #[test]
    fn no_call_in_a_random_program_runs_long_without_a_check() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let mut graph = CallGraph::default();
            for function in 0..12 {
                graph.add_function(function, random.u64(1..100_000));
                for _ in 0..random.u8(..4) {
                    graph.add_call(function, random.u32(..12));
                }
            }
            let checked = graph.functions_to_check();
            for function in 0..12 {
                assert!(unchecked_bytes(&graph, &checked, function, 0) <= MAX_UNCHECKED_BYTES);
            }
        }
    }

    #[test]
    fn small_functions_outside_a_cycle_have_no_check() {
        let mut graph = CallGraph::default();
        for function in 0..3 {
            graph.add_function(function, 100);
        }
        graph.add_call(0, 1);
        graph.add_call(1, 2);
        graph.add_call(1, 1);
        assert_eq!(graph.functions_to_check(), BTreeSet::from([1]));
    }
}
