//! Values by path, so that finding those above or below a path is quick among a hundred thousand.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The paths are absolute and normalized. They are kept as bytes, which compare many times faster than a `Path` does.
pub struct PathIndex<T>(BTreeMap<OsString, Vec<T>>);

impl<T> Default for PathIndex<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> PathIndex<T> {
    pub fn insert(&mut self, path: &Path, value: T) {
        match self.0.get_mut(path.as_os_str()) {
            Some(values) => values.push(value),
            None => drop(self.0.insert(path.into(), vec![value])),
        }
    }

    pub fn remove(&mut self, path: &Path, is_it: impl Fn(&T) -> bool) {
        let Some(values) = self.0.get_mut(path.as_os_str()) else { return };
        if let Some(index) = values.iter().rposition(is_it) {
            values.swap_remove(index);
        }
        if values.is_empty() {
            self.0.remove(path.as_os_str());
        }
    }

    pub fn at(&self, path: &Path) -> &[T] {
        self.0.get(path.as_os_str()).map_or(&[], Vec::as_slice)
    }

    pub fn at_or_above<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a Path, &'a T)> {
        path.ancestors().flat_map(|above| self.at(above).iter().map(move |value| (above, value)))
    }

    /// Each path below `path`, once, with its values.
    pub fn paths_below<'a>(&'a self, path: &Path) -> impl Iterator<Item = (&'a Path, &'a [T])> + use<'a, T> {
        // This ends the path with one slash.
        let prefix = path.join("").into_os_string();
        let after = self.0.range::<OsStr, _>((Bound::Excluded(&*prefix), Bound::Unbounded));
        let below = after.take_while(move |(below, _)| below.as_bytes().starts_with(prefix.as_bytes()));
        below.map(|(below, values)| (Path::new(below), &values[..]))
    }

    pub fn below<'a>(&'a self, path: &Path) -> impl Iterator<Item = (&'a Path, &'a T)> + use<'a, T> {
        self.paths_below(path).flat_map(|(below, values)| values.iter().map(move |value| (below, value)))
    }

    pub fn at_or_below<'a>(&'a self, path: &Path) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.at(path).iter().chain(self.below(path).map(|(_, value)| value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    #[test]
    fn it_finds_what_comparing_every_path_finds() {
        // `-` and `0` sort on either side of the slash.
        const PATH: &str = "/|(/a[-0]?){1,3}";
        property::check((prop::collection::vec((PATH, any::<bool>()), 0..12), PATH), |(paths, wanted)| {
            let mut index = PathIndex::default();
            for (number, (path, _)) in paths.iter().enumerate() {
                index.insert(path.as_ref(), number);
            }
            for (number, (path, _)) in paths.iter().enumerate().filter(|(_, (_, is_kept))| !is_kept) {
                index.remove(path.as_ref(), |other| *other == number);
            }
            let wanted = Path::new(&wanted);
            let those = |test: &dyn Fn(&Path) -> bool| -> BTreeSet<_> {
                (0..paths.len()).filter(|number| paths[*number].1 && test(paths[*number].0.as_ref())).collect()
            };
            let above: BTreeSet<_> = index.at_or_above(wanted).map(|(_, number)| *number).collect();
            prop_assert_eq!(above, those(&|path| wanted.starts_with(path)));
            let below: BTreeSet<_> = index.below(wanted).map(|(_, number)| *number).collect();
            prop_assert_eq!(below, those(&|path| path.starts_with(wanted) && path != wanted));
            Ok(())
        });
    }
}
