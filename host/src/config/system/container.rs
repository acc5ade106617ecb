//! The defaults of the container image, whose root is read-only and whose ports are published from outside.

use super::is_set;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

const MANIFEST: &str = "/etc/kraal/kraal.toml";
const SITE: &str = "/var/www/html";
const WELCOME: &str = "/usr/share/kraal/welcome/public";

/// Any user may listen on this port, under any engine.
const LISTEN_ADDRESS: &str = "0.0.0.0:8080";

/// The container image sets this variable.
fn is_in_container() -> bool {
    is_set("KRAAL_IN_CONTAINER")
}

pub fn defaults() -> &'static [(&'static str, &'static str)] {
    const ALL: &[(&str, &str)] =
        &[("listen_addr", LISTEN_ADDRESS), ("internal_addr", "127.0.0.1:9090"), ("state_dir", "/var/lib/kraal/state")];
    if is_in_container() { ALL } else { &[] }
}

/// Port 80, which OxPHP's image listens on, to try beside this image's own port. Docker lets any user listen there, but
/// podman does not.
pub fn second_address(listen_addr: SocketAddr) -> Option<SocketAddr> {
    (is_in_container() && LISTEN_ADDRESS.parse() == Ok(listen_addr)).then(|| SocketAddr::new(listen_addr.ip(), 80))
}

/// The manifest that a command uses if it names none.
pub fn mounted_manifest() -> Option<PathBuf> {
    Some(PathBuf::from(MANIFEST)).filter(|path| is_in_container() && path.symlink_metadata().is_ok())
}

/// The document root to use if the site has no `public` folder: the site's own folder or, if that is empty, the welcome
/// page.
pub fn document_root() -> Option<&'static str> {
    let is_empty = || Path::new(SITE).read_dir().is_ok_and(|mut names| names.next().is_none());
    let lacks_public = is_in_container() && matches!(Path::new(SITE).join("public").try_exists(), Ok(false));
    lacks_public.then(|| if is_empty() { WELCOME } else { SITE })
}
