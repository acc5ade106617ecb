//! Checks a tenant's `ini`, since PHP silently ignores an unknown name and misreads a unit such as `MiB`.

use super::builder::Builder;
use crate::config::parse::values::{Size, Time};
use crate::config::parse::{Scalar, Severity};
use anyhow::{Result, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

/// A black-box test checks that these two lists equal what PHP reports.
static DIRECTIVES: LazyLock<BTreeSet<&str>> = LazyLock::new(|| include_str!("ini/directives.txt").lines().collect());
const EXTENSIONS: &str = include_str!("ini/extensions.txt");

/// The unit in which PHP reads a directive's number.
#[derive(Clone, Copy)]
enum Unit {
    Bytes,
    Mebibytes,
    Seconds,
    Minutes,
}

fn unit_of(name: &str) -> Option<Unit> {
    match name {
        "apc.shm_size"
        | "fiber.stack_size"
        | "memory_limit"
        | "mysqlnd.mempool_default_size"
        | "mysqlnd.net_cmd_buffer_size"
        | "mysqlnd.net_read_buffer_size"
        | "opcache.max_file_size"
        | "output_buffering"
        | "post_max_size"
        | "realpath_cache_size"
        | "upload_max_filesize"
        | "zend.max_allowed_stack_size"
        | "zend.reserved_stack_size" => Some(Unit::Bytes),
        "opcache.interned_strings_buffer" | "opcache.memory_consumption" => Some(Unit::Mebibytes),
        "apc.ttl"
        | "default_socket_timeout"
        | "max_execution_time"
        | "max_input_time"
        | "mysqlnd.net_read_timeout"
        | "opcache.file_update_protection"
        | "opcache.revalidate_freq"
        | "realpath_cache_ttl"
        | "session.cookie_lifetime"
        | "session.gc_maxlifetime"
        | "soap.wsdl_cache_ttl"
        | "user_ini.cache_ttl" => Some(Unit::Seconds),
        "session.cache_expire" => Some(Unit::Minutes),
        _ => None,
    }
}

/// Converts a size or a time that is written as in `limits` to PHP's unit. A value that PHP reads correctly is left
/// alone.
fn in_php_unit(text: &str, unit: Unit) -> Result<String> {
    let trimmed = text.trim();
    let digits = match unit {
        Unit::Bytes => trimmed.strip_suffix(['K', 'M', 'G', 'k', 'm', 'g']).unwrap_or(trimmed),
        _ => trimmed,
    };
    let is_hexadecimal = matches!(unit, Unit::Bytes) && digits.starts_with("0x");
    if trimmed.is_empty() || trimmed.eq_ignore_ascii_case("none") || digits.parse::<i64>().is_ok() || is_hexadecimal {
        return Ok(text.to_owned());
    }
    let number = match unit {
        Unit::Bytes => Size::<0>::parse(text)?,
        Unit::Mebibytes => Size::<{ 1 << 20 }>::parse(text)?.div_ceil(1 << 20),
        Unit::Seconds => Time::parse(text)?.as_millis().div_ceil(1000).try_into()?,
        Unit::Minutes => Time::parse(text)?.as_millis().div_ceil(60_000).try_into()?,
    };
    ensure!(i64::try_from(number).is_ok(), "write a smaller size");
    Ok(number.to_string())
}

fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> &'a str {
    let name = name.to_lowercase();
    known.min_by_key(|known| strsim::damerau_levenshtein(&name, known)).unwrap_or_default()
}

/// The warning for an `extension` directive, unless it names only built-in extensions.
fn extension_warning(value: &str) -> Option<String> {
    let files = value.split(',').filter_map(|path| path.trim().rsplit(['/', '\\']).next());
    let mut names = files.map(|file| {
        let file = file.to_lowercase();
        file.trim_start_matches("php_").trim_end_matches(".so").trim_end_matches(".dll").to_owned()
    });
    let lacking = names.find(|name| !name.is_empty() && EXTENSIONS.lines().all(|known| known != name))?;
    let nearest = nearest(&lacking, EXTENSIONS.lines());
    Some(format!("Kraal has no extension `{lacking}` and cannot load one; the nearest built-in one is `{nearest}`"))
}

impl Builder<'_> {
    /// No problem here is fatal, since an application may read any name with `get_cfg_var()`.
    pub(super) fn ini(&mut self, written: BTreeMap<String, String>) -> Vec<(String, String)> {
        let table = self.table.get("ini").unwrap_or(self.table);
        let mut ini = Vec::new();
        for (name, value) in written {
            let origin = table.origin_of(&name);
            if name == "extension" || name == "zend_extension" {
                if let Some(warning) = extension_warning(&value) {
                    self.problems.report(Severity::Notice, origin, warning);
                }
                continue;
            }
            if !DIRECTIVES.contains(&*name) && !name.starts_with("pdo.dsn.") {
                let found = self.loaded.nearest_directives.entry(name.clone());
                let nearest = found.or_insert_with_key(|name| nearest(name, DIRECTIVES.iter().copied()));
                let warning = format!("PHP has no directive `{name}`; the nearest known one is `{nearest}`");
                self.problems.report(Severity::Notice, origin, warning);
            }
            match unit_of(&name).map_or_else(|| Ok(value.clone()), |unit| in_php_unit(&value, unit)) {
                Ok(value) => ini.push((name, value)),
                Err(fix) => {
                    let message = format!("cannot use `{value}`, so `{name}` keeps its default: {fix}");
                    self.problems.report(Severity::Recoverable, origin, message);
                }
            }
        }
        ini
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn a_size_means_to_php_what_it_means_as_a_limit() {
        property::check("[1-9][0-9]{0,3}(\\.5)? ?(K|m|G|KiB|MiB|gib|kB|MB|GB)", |text| {
            let for_php = in_php_unit(&text, Unit::Bytes).map_err(|fix| TestCaseError::fail(fix.to_string()))?;
            prop_assert!(for_php.trim_end_matches(['K', 'm', 'G']).parse::<u64>().is_ok(), "{for_php}");
            prop_assert_eq!(Size::<0>::parse(&for_php).ok(), Size::<0>::parse(&text).ok());
            Ok(())
        });
    }
}
