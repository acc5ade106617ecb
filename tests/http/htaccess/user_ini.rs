//! `.user.ini` files, compared with native PHP-FPM behind nginx.

use crate::support::process::{Process, free_address};
use crate::support::services::Service;
use crate::support::{Request, Server, folder_with};
use std::process::Command;

const PROBE: &str = "<?php
    foreach (['precision', 'user_agent', 'error_reporting', 'allow_url_fopen', 'max_input_vars', 'html_errors'] as $name) {
        echo $name, '=', ini_get($name), ' ';
    }
    echo count($_GET), ' ', count($_POST), ' ', $_FILES['file']['error'] ?? '-', ' ', $first ?? '-';";

/// Each folder's `.user.ini`.
const FOLDERS: [(&str, &str); 10] = [
    ("", "precision = 5\nuser_agent = top\nerror_reporting = E_ALL & ~E_NOTICE\ndisplay_errors = Off"),
    ("plain/", ""),
    ("plain/deep/", "precision = 7 ; A comment.\nallow_url_fopen = Off\nhtml_errors = No\nno_such_directive = 1"),
    ("saved/", "\u{feff}precision=8\r\n\r\n[PHP]\r\nuser_agent = \"a; b\"\r\nPRECISION = 9"),
    ("broken/", "precision = 10\nuser_agent = (\nhtml_errors = Off"),
    ("inputs/", "max_input_vars = 1\nupload_max_filesize = 2"),
    ("small/", "post_max_size = 8"),
    ("prepended/", "auto_prepend_file = first.php"),
    ("typed/", "user_agent = a  # No comment.\nprecision =\u{a0}6\nhtml_errors = \"Off\""),
    ("invalid/", "precision = -5"),
];

#[test]
fn user_ini_files_do_what_they_do_under_php_fpm() {
    let site = || {
        let mut files = vec![("site/prepended/first.php".to_owned(), "<?php $first = 'prepended';")];
        for (folder, ini) in FOLDERS {
            files.extend([(format!("site/{folder}.user.ini"), ini), (format!("site/{folder}a.php"), PROBE)]);
        }
        folder_with(&Vec::from_iter(files.iter().map(|(name, text)| (name.as_str(), *text))))
    };
    let (theirs, address, backend) = (site(), free_address(), free_address());
    let at = theirs.path().display().to_string();
    let pool = format!("[global]\nerror_log = {at}/log\n[site]\nlisten = {backend}\npm = static\npm.max_children = 1");
    std::fs::write(theirs.path().join("fpm.conf"), pool).unwrap();
    let mut fpm = Command::new(std::env::var("NATIVE_PHP").expect("`run` unpacks native PHP") + "-fpm");
    fpm.args(["--nodaemonize", "--allow-to-run-as-root", "--fpm-config", &format!("{at}/fpm.conf")]);
    let _fpm = Process::start_listening(fpm.args(["-d", "display_errors=0"]), backend);
    let location = format!("location / {{ include /etc/nginx/fastcgi.conf; fastcgi_pass {backend}; }}");
    let _nginx = Service::nginx(theirs, address, "", &format!("listen {address}; root {at}/site; {location}"));
    let kraal = Server::start(site(), &["site"], &[("PHP_WORKERS", "1")]);

    // The second round finds what one folder's settings have left for the next.
    for (folder, _) in FOLDERS.repeat(2) {
        let [ours, theirs] = [kraal.address, address].map(|address| {
            let request = Request::new(address, "localhost", &format!("/{folder}a.php?a&b&c"));
            let upload = request.clone().multipart(&[("field", "", b"1"), ("file", "a.txt", b"text")]);
            [request.form("one=1&two=2"), upload].map(|request| request.send().text())
        });
        assert!(theirs[0].starts_with("precision="), "{theirs:?}");
        assert_eq!(ours, theirs, "{folder}");
    }
}
