//! Debian's Apache with mod_php, set up as on a shared host.

use crate::support::process::{Process, free_address};
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

const MODULES: &str = "mpm_prefork access_compat alias auth_basic authn_core authn_file authz_core authz_groupfile \
    authz_host authz_user autoindex dir env expires headers mime rewrite setenvif";

const TYPES: &str = "text/plain txt\ntext/css css\ntext/html html\napplication/pdf pdf\nimage/x-icon ico\n";

/// Serves each of these subfolders of `folder` as the host of that name.
pub fn start(folder: &Path, hosts: &[&str]) -> (Process, SocketAddr) {
    let (address, at) = (free_address(), folder.display());
    let mut config = String::new();
    for module in MODULES.split(' ') {
        config += &format!("LoadModule {module}_module /usr/lib/apache2/modules/mod_{module}.so\n");
    }
    config += &format!(
        "LoadModule php_module /usr/lib/apache2/modules/libphp8.2.so
        ServerName localhost
        Listen {address}
        User nobody
        Group nogroup
        KeepAlive Off
        PidFile {at}/pid
        ErrorLog {at}/errors
        TypesConfig {at}/types
        PHPIniDir {at}
        DirectoryIndex index.php index.html index.htm
        <FilesMatch \\.php$>\nSetHandler application/x-httpd-php\n</FilesMatch>
        <Directory {at}>\nAllowOverride All\nOptions FollowSymLinks\nCGIPassAuth On\n</Directory>\n"
    );
    for host in hosts {
        config += &format!("<VirtualHost *>\nServerName {host}\nDocumentRoot {at}/{host}\n</VirtualHost>\n");
    }
    for (name, text) in [("apache.conf", &*config), ("types", TYPES), ("php.ini", "display_errors = 0")] {
        fs::write(folder.join(name), text).unwrap();
    }
    fs::set_permissions(folder, PermissionsExt::from_mode(0o755)).unwrap();
    let mut apache = Command::new("/usr/sbin/apache2");
    apache.args(["-X", "-d", &at.to_string(), "-f", "apache.conf"]).env_clear().env("PHP_INI_SCAN_DIR", "");
    // Apache signals its whole group as it stops.
    std::os::unix::process::CommandExt::process_group(&mut apache, 0);
    (Process::start_listening(&mut apache, address), address)
}
