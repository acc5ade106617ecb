//! Where a setting was written, so that a message can point there.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Default,
    Variable(String),
    Manifest(Line),
    Included(Line),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    pub file: Arc<Path>,
    /// Lines count from 1, and 0 stands for the whole file.
    pub number: usize,
}

impl Origin {
    pub fn is_included(&self) -> bool {
        matches!(self, Self::Included(_))
    }

    /// The origin to report for an error in a tenant. If the tenant is in an included file, the error is reported there
    /// even when the value came from `[defaults]`, so that such a file never stops the start.
    pub fn or_in_file_of<'a>(&'a self, tenant: &'a Self) -> &'a Self {
        if tenant.is_included() && !self.is_included() { tenant } else { self }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Default => write!(formatter, "a default"),
            Self::Variable(name) => write!(formatter, "{name}"),
            Self::Manifest(Line { file, number }) | Self::Included(Line { file, number }) => match number {
                0 => write!(formatter, "{}", file.display()),
                _ => write!(formatter, "{}:{number}", file.display()),
            },
        }
    }
}
