//! Checks that the manual is true: the tutorial runs as written, and links and source paths lead somewhere.

mod links;
mod markdown;
mod tutorial;
