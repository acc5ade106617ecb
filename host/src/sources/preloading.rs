//! The code that a snapshot's warm-up has loaded, on its way to the instance that becomes the image.

pub use crate::wit::scripts::Code;

/// The limit on all names and patterns together. Classes are reported first, so inline caches are left out before them.
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Preloading {
    pub is_warm_up: bool,
    /// In a warm-up, the code that it has reported. Otherwise, the code to preload. A class follows those that it
    /// extends.
    pub code: Vec<Code>,
    /// The indices in `code` of the classes that did not load as they did in the warm-up, in ascending order.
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

    /// Notes code that a warm-up has loaded. Code past the limit is not preloaded, so each request loads it.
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
