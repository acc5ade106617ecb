//! Random numbers, under WASI's name.

use crate::wit::wasi::random::random;
use wasmtime::component::HasData;

/// The interface has no state.
pub struct RandomView;

pub struct HasRandom;

impl HasData for HasRandom {
    type Data<'a> = RandomView;
}

impl random::Host for RandomView {
    fn get_random_u64(&mut self) -> u64 {
        rand::random()
    }
}
