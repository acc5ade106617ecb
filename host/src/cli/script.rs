//! Lets `kraal run -t` take a script by its path on the host, as for WP-CLI, which is installed once for all sites.

use crate::config::{Config, Files, Mount};
use crate::filesystem::Namespace;
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::fs::File;
use std::path::{Component, Path, PathBuf};

/// Where PHP sees a script from outside the tenant's mounts.
const GUEST_FOLDER: &str = "/usr/local/bin";

#[rustfmt::skip]
pub const PHP_OPTIONS_WITH_VALUE: [&str; 18] = [
    "-c", "--php-ini", "-d", "--define", "-f", "--file", "-r", "--run", "-z", "-B", "-E", "-F", "-R", "-S",
    "--rc", "--re", "--rf", "--ri",
];

pub fn is_option(word: &OsString) -> bool {
    word.as_encoded_bytes().starts_with(b"-") && word != "-" && word != "--"
}

/// Which of PHP's arguments names the script, if there is one.
fn position(arguments: &[OsString]) -> Option<usize> {
    let mut index = 0;
    while is_option(arguments.get(index)?) {
        match &*arguments[index].to_string_lossy() {
            "-f" | "--file" | "-F" => return Some(index + 1),
            "-r" | "--run" | "-B" | "-R" | "-E" => return None,
            option => index += 1 + usize::from(PHP_OPTIONS_WITH_VALUE.contains(&option)),
        }
    }
    Some(index)
}

/// If the script is a file on the host and not one of the tenant's, makes it visible, and changes the argument to
/// where PHP sees it.
///
/// A bare name such as `artisan` always means the tenant's file, or another site's could be run by accident.
pub fn bring_in(config: &mut Config, arguments: &mut [OsString]) -> Result<()> {
    let script = position(arguments).and_then(|index| arguments.get_mut(index));
    let (Some(script), Some(tenant)) = (script, config.tenants.first_mut()) else { return Ok(()) };
    let files = &mut tenant.files;
    let path = Path::new(script);
    let is_bare = matches!(path.components().next(), None | Some(Component::Normal(_)));
    let is_tenants = || Namespace::for_reading(files).is_ok_and(|own| own.find(&files.working_directory, path).is_ok());
    if is_bare || is_tenants() {
        return Ok(());
    }
    // A missing file is left for PHP to report.
    if let Some(guest) = in_mounts(files, &std::path::absolute(path)?) {
        *script = guest.into();
    } else if let Some(name) = path.file_name().filter(|_| path.try_exists().unwrap_or(true)) {
        let host = File::open(path).and_then(|_| path.canonicalize());
        let host = host.with_context(|| format!("cannot open {}", path.display()))?;
        let guest = Path::new(GUEST_FOLDER).join(name);
        // A folder is no script, and must not be shown to the tenant.
        if host.is_file() {
            files.mounts.push(Mount::new(&host, &guest, false));
            config.allowed_paths.readable.insert(host);
            *script = guest.into();
        }
    }
    Ok(())
}

/// Where PHP sees a host path that leads into one of its mounts. The rest of the path is left for the sandbox to
/// resolve, since the tenant may have put a link there to a file that it must not read.
fn in_mounts(files: &Files, path: &Path) -> Option<PathBuf> {
    Vec::from_iter(path.ancestors()).into_iter().rev().find_map(|above| {
        let real = above.canonicalize().ok()?;
        let rest = path.strip_prefix(above).ok()?;
        let guest =
            files.mounts.iter().find_map(|mount| Some(mount.guest.join(real.strip_prefix(&mount.host).ok()?)))?;
        Some(guest.join(rest).components().collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_found_among_phps_options() {
        for (line, expected) in [
            ("/a.php /b", Some(0)),
            ("-n -c /php.ini -d a=/b /a.php", Some(5)),
            ("-f /a.php /b", Some(1)),
            ("-r echo(1); /b", None),
            ("-i", None),
        ] {
            assert_eq!(position(&Vec::from_iter(line.split(' ').map(OsString::from))), expected, "{line}");
        }
    }
}
