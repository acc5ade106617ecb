//! Checks that the manual is true: the tutorial runs as written, links lead somewhere, and tables match the code.

mod links;
mod markdown;
mod source;
mod tutorial;
