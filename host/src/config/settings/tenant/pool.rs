//! The size of a tenant's pool of PHP instances, and how each instance runs requests.

use crate::config::parse::values::{Count, NUMBER, Seconds, Switch, switch};
use crate::config::parse::{Scalar, settings};
use crate::config::system::cpus;
use anyhow::{Context, Result, bail, ensure};
use std::fmt;
use std::num::NonZero;

settings! {
    /// Without a manifest, each of these is an environment variable.
    pub struct Pool {
        /// How many instances: `N`, or `MIN:MAX`. With a minimum of 0, an idle tenant has none.
        workers: Workers = "0:8",
        /// How long an instance above the minimum may idle.
        php_workers_idle_seconds: Seconds = "30",
        /// How many requests one worker serves at once.
        worker_max_fibers: Count = "1024",
        /// The size of PHP's heap that recycles a worker; 0 for none.
        worker_max_memory_mib: Count<0> = "0",
        /// The waits that let another request of the same worker run: `sleep`, `streams`, `net`, or `all`.
        runtime_hooks: Hooks = "",
        /// Off: `$_GET` is empty, and `$_SERVER` has only the time.
        superglobals_enabled: Switch = "true",
        /// The most instances for `oxphp_async()`, which throws if there are none.
        async_workers: Count<0, 1024> = "0",
        /// How many async tasks may wait for a worker; 0 is 64 for each.
        async_queue_capacity: Count<0> = "0",
        /// How many async tasks one worker runs at once; 0 is 256.
        async_max_fibers: Count<0> = "256",
    }
}

impl Pool {
    pub fn async_queue(&self) -> usize {
        NonZero::new(self.async_queue_capacity).map_or(self.async_workers * 64, NonZero::get) as usize
    }

    pub fn async_fibers(&self) -> u32 {
        NonZero::new(self.async_max_fibers).map_or(256, NonZero::get)
    }

    /// The most async tasks, queued and running together. It equals the number of fibers, so that a task that another
    /// awaits always finds one.
    pub fn async_in_flight(&self) -> u64 {
        u64::from(self.async_fibers()) * u64::from(self.async_workers)
    }
}

/// The minimum and the maximum number of a tenant's instances.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Workers {
    pub min: usize,
    pub max: usize,
}

impl fmt::Display for Workers {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { min, max } = self;
        if min == max { write!(formatter, "{min}") } else { write!(formatter, "{min}:{max}") }
    }
}

/// More would not fit the pool of instances that the kernel's default limits allow.
const MAX_WORKERS: usize = 1024;

impl Scalar for Workers {
    type Value = Self;
    const TYPES: &[&str] = NUMBER;

    /// `N` or `MIN:MAX`. An `N` or `MAX` of 0 is derived from the number of CPUs.
    fn parse(text: &str) -> Result<Self> {
        let count =
            |text: &str| text.trim().parse::<usize>().ok().context("write a count like `4`, or a range like `0:8`");
        let or_derived = |count: usize, derived: usize| if count == 0 { derived.max(1) } else { count };
        let (min, max) = match text.split_once(':') {
            Some((min, max)) => (count(min)?, or_derived(count(max)?, cpus() * 2)),
            None => count(text).map(|count| or_derived(count, cpus() / 2)).map(|count| (count, count))?,
        };
        ensure!(min <= max, "the minimum, {min}, is above the maximum, {max}");
        ensure!(max <= MAX_WORKERS, "a tenant has at most {MAX_WORKERS} workers");
        Ok(Self { min, max })
    }
}

/// The waits that let another request of the same worker run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hooks {
    pub sleep: bool,
    pub streams: bool,
    pub net: bool,
}

impl Scalar for Hooks {
    type Value = Self;
    const TYPES: &[&str] = &["array", "string", "boolean"];

    fn parse(text: &str) -> Result<Self> {
        let mut hooks = Self::default();
        for name in text.to_ascii_lowercase().split(',').map(str::trim) {
            match name {
                "sleep" => hooks.sleep = true,
                "streams" => hooks.streams = true,
                "net" => hooks.net = true,
                "" => {}
                _ if name == "all" || switch(name) == Some(true) => {
                    hooks = Self { sleep: true, streams: true, net: true }
                }
                _ if switch(name) == Some(false) => {}
                _ => bail!("there is no hook `{name}`: choose from `sleep`, `streams` and `net`, or write `all`"),
            }
        }
        ensure!(hooks.streams || !hooks.net, "the hook `net` needs `streams` too");
        Ok(hooks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn a_range_of_workers_is_kept_or_refused_when_reversed() {
        property::check((0..2000usize, 1..2000usize), |(min, max)| {
            let expected = (min <= max && max <= MAX_WORKERS).then_some(Workers { min, max });
            prop_assert_eq!(Workers::parse(&format!(" {min} : {max} ")).ok(), expected);
            Ok(())
        });
    }

    #[test]
    fn any_accepted_range_has_room_for_a_worker() {
        property::check("[0-9]{0,22}[.:, ]?[0-9]{0,3}", |text| {
            prop_assert!(Workers::parse(&text).ok().is_none_or(|count| count.min <= count.max && count.max > 0));
            Ok(())
        });
    }
}
