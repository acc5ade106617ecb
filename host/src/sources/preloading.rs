//! The code that a snapshot's warm-up has loaded, on its way to the instance that becomes the image.

pub use crate::capability::wit::scripts::Code;

/// Of all names and patterns together. Classes are named first, so it is inline caches that would be left out.
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Preloading {
    pub is_warm_up: bool,
    /// What a warm-up has named, or else what the instance is to load. Each class comes after those that it extends.
    pub code: Vec<Code>,
    /// The places in `code` of the classes that did not load as in the warm-up, in order.
    pub failures: Vec<usize>,
    bytes: usize,
}

impl Preloading {
    pub fn for_warm_up() -> Self {
        Self { is_warm_up: true, ..Self::default() }
    }

    pub fn of(code: Vec<Code>) -> Self {
        Self { code, ..Self::default() }
    }

    /// What is past the limit is left for each request to load.
    pub fn add(&mut self, code: Code) {
        let text = match &code {
            Code::Autoloaded(class) => class.name.len() + class.file.len(),
            Code::Pattern(pattern) => pattern.len(),
            Code::InlineCache(cache) => cache.scope.len() + cache.function.len() + cache.target.len(),
        };
        self.bytes = self.bytes.saturating_add(size_of::<Code>() + text);
        if self.is_warm_up && self.bytes <= MAX_BYTES {
            self.code.push(code);
        }
    }

    pub fn note_failure(&mut self, place: usize) {
        if place < self.code.len() && self.failures.last().is_none_or(|last| *last < place) {
            self.failures.push(place);
        }
    }
}
