//! A profile's calls, added up by the stack that each was at the top of.

use crate::telemetry::profiles::{Cost, Function, Recording};
use std::cmp::Reverse;
use std::collections::HashMap;

/// The names in all stacks together. Past it, those that took the least time are left out.
const MAX_TEXT_BYTES: usize = 16 << 20;

pub struct Stack {
    /// The stack without its top. The first stack is the request as a whole, and has itself.
    pub below: usize,
    pub function: usize,
    pub calls: i64,
    /// With what the function has called, and without.
    pub whole: Cost,
    pub own: Cost,
    text_bytes: usize,
}

pub struct Stacks<'a> {
    /// Each comes after the one below it.
    pub all: Vec<Stack>,
    pub functions: &'a [Function],
}

impl<'a> Stacks<'a> {
    pub fn of(Recording { functions, calls, .. }: &'a Recording) -> Self {
        let (mut all, mut numbers, mut of_call) = (Vec::<Stack>::new(), HashMap::new(), Vec::<usize>::new());
        for call in calls {
            let below = of_call.get(call.caller).copied();
            let number = *numbers.entry((below, call.function)).or_insert_with(|| {
                let text_bytes =
                    below.map_or(0, |below| all[below].text_bytes) + functions[call.function].name.len() + 8;
                let (below, (whole, own)) = (below.unwrap_or(0), Default::default());
                all.push(Stack { below, function: call.function, calls: 0, whole, own, text_bytes });
                all.len() - 1
            });
            let stack = &mut all[number];
            (stack.calls, stack.whole, stack.own) =
                (stack.calls + 1, stack.whole.plus(call.cost), stack.own.plus(call.cost));
            below.inspect(|below| all[*below].own = all[*below].own.minus(call.cost));
            of_call.push(number);
        }
        // A call in a Fiber can outlast its caller.
        all.iter_mut().for_each(|Stack { own, .. }| (own.wall, own.cpu) = (own.wall.max(0), own.cpu.max(0)));
        Self { all, functions }
    }

    /// From this one down to the first.
    pub fn down_from(&self, top: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(top), |number| (*number > 0).then(|| self.all[*number].below))
    }

    /// Each with its functions, the outermost first.
    pub fn listed(&self) -> impl Iterator<Item = (&Stack, Vec<usize>)> {
        let (mut numbers, mut bytes) = (Vec::from_iter(0..self.all.len()), 0);
        numbers.sort_by_key(|number| Reverse(self.all[*number].own.wall));
        numbers.retain(|number| {
            bytes += self.all[*number].text_bytes;
            bytes <= MAX_TEXT_BYTES
        });
        numbers.sort_unstable();
        numbers.into_iter().map(|top| {
            let mut functions = Vec::from_iter(self.down_from(top).map(|number| self.all[number].function));
            functions.reverse();
            (&self.all[top], functions)
        })
    }
}
