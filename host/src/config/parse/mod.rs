//! Turns written text into typed values, and collects what is wrong with it. No particular setting is known here.
//!
//! TOML and environment variables both become a tree of `Node`s. A `ValueParser` reads one node, and `settings!`
//! declares a struct with a parser for each of its keys.

mod node;
mod origin;
mod problems;
mod table;
pub mod text_file;
mod value_parser;
pub mod values;

pub use node::{Node, Value};
pub use origin::{Line, Origin};
pub use problems::{Problem, Problems, Severity};
pub(super) use table::settings;
pub use table::{Key, Settings, Table, check_keys, read_key, table_schema};
pub use value_parser::{List, Map, Optional, Required, Scalar, ValueParser, is_table, text_of};
