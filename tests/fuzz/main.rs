//! libFuzzer's entry. `run` builds and starts this.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(kraal::fuzz::target);

libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET(data));
