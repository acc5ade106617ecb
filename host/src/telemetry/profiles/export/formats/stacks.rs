//! Aggregates a profile's calls by call stack.

use crate::telemetry::profiles::{Cost, Function, Recording};
use std::cmp::Reverse;
use std::collections::HashMap;

/// The limit on the function names of all stacks together. Beyond it, the stacks that took the least time are left out.
const MAX_TEXT_BYTES: usize = 16 << 20;

pub struct Stack {
    /// The index of this stack without its top function. Stack 0 is the whole request, and is its own parent.
    pub parent: usize,
    pub function: usize,
    pub calls: i64,
    /// The cost including callees.
    pub inclusive: Cost,
    /// The cost excluding callees.
    pub exclusive: Cost,
    text_bytes: usize,
}

pub struct Stacks<'a> {
    /// Every stack comes after its parent.
    pub all: Vec<Stack>,
    pub functions: &'a [Function],
}

impl<'a> Stacks<'a> {
    pub fn of(Recording { functions, calls, .. }: &'a Recording) -> Self {
        let mut all = Vec::<Stack>::new();
        let mut numbers = HashMap::new();
        let mut stack_of_call = Vec::<usize>::new();
        for call in calls {
            let parent = stack_of_call.get(call.caller).copied();
            let number = *numbers.entry((parent, call.function)).or_insert_with(|| {
                let parent_bytes = parent.map_or(0, |parent| all[parent].text_bytes);
                all.push(Stack {
                    parent: parent.unwrap_or(0),
                    function: call.function,
                    calls: 0,
                    inclusive: Cost::default(),
                    exclusive: Cost::default(),
                    text_bytes: parent_bytes + functions[call.function].name.len() + 8,
                });
                all.len() - 1
            });
            let stack = &mut all[number];
            stack.calls += 1;
            stack.inclusive = stack.inclusive.plus(call.cost);
            stack.exclusive = stack.exclusive.plus(call.cost);
            if let Some(parent) = parent {
                all[parent].exclusive = all[parent].exclusive.minus(call.cost);
            }
            stack_of_call.push(number);
        }
        // A call in a Fiber can outlast its caller, which would leave the caller a negative time.
        for Stack { exclusive, .. } in &mut all {
            exclusive.wall = exclusive.wall.max(0);
            exclusive.cpu = exclusive.cpu.max(0);
        }
        Self { all, functions }
    }

    /// Lists the index `top` and those of its ancestors, ending with 0.
    pub fn ancestors(&self, top: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(top), |number| (*number > 0).then(|| self.all[*number].parent))
    }

    /// Lists the stacks that fit in `MAX_TEXT_BYTES`, each with its functions from the outermost inwards.
    pub fn listed(&self) -> impl Iterator<Item = (&Stack, Vec<usize>)> {
        let mut numbers = Vec::from_iter(0..self.all.len());
        let mut bytes = 0;
        numbers.sort_by_key(|number| Reverse(self.all[*number].exclusive.wall));
        numbers.retain(|number| {
            bytes += self.all[*number].text_bytes;
            bytes <= MAX_TEXT_BYTES
        });
        numbers.sort_unstable();
        numbers.into_iter().map(|top| {
            let mut functions = Vec::from_iter(self.ancestors(top).map(|number| self.all[number].function));
            functions.reverse();
            (&self.all[top], functions)
        })
    }
}
