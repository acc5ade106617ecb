//! The libraries under PHP's extensions: where each comes from, and how it is built.
//!
//! In a step, `{name}` stands for the prefix of the library, or of one that it needs. Debian's patches are applied
//! first, and then `patches/NAME`.

mod av1;
mod compression;
mod cryptography;
mod databases;
mod glibc;
mod imagemagick;
mod images;
mod network;
mod numbers;
mod text;
mod xml;

use crate::debian::Package;

pub struct Recipe {
    pub name: &'static str,
    pub origin: Origin,
    /// The earlier recipes that this one depends on, directly or not.
    pub needs: &'static [&'static str],
    pub steps: &'static [Step],
    /// What is linked into the guest, from the prefix's `lib`.
    pub archives: &'static [&'static str],
    /// The library's name in PHP's `configure`, if that looks for it. A change of such a library compiles PHP again.
    pub php_package: Option<&'static str>,
}

pub enum Origin {
    Debian(Package),
    /// An upstream archive.
    Archive {
        url: &'static str,
        sha256: &'static str,
    },
}

#[derive(Debug)]
pub enum Step {
    /// The script, and its options.
    Configure(&'static str),
    CMake(&'static str),
    Make(&'static str),
    /// Compiles `sources` into the recipe's one archive, for a library whose own build is slow or hard to port.
    Compile {
        sources: &'static str,
        flags: &'static str,
    },
    /// A line of shell, for what a library's own build would generate. `$VERSION` is a Debian package's upstream version,
    /// and `$MAJOR`, `$MINOR` and `$PATCH` are its parts.
    Shell(&'static str),
    /// Copies files, which may be globs, to a file in the prefix or, with a slash at its end, a folder.
    Install(&'static str, &'static str),
}

const fn debian(package: &'static str) -> Origin {
    Origin::Debian(Package::named(package))
}

/// Every recipe, each after those that it needs.
pub fn all() -> impl Iterator<Item = &'static Recipe> {
    [
        cryptography::RECIPES,
        compression::RECIPES,
        glibc::RECIPES,
        text::RECIPES,
        xml::RECIPES,
        images::RECIPES,
        av1::RECIPES,
        imagemagick::RECIPES,
        databases::RECIPES,
        network::RECIPES,
        numbers::RECIPES,
    ]
    .into_iter()
    .flatten()
}
