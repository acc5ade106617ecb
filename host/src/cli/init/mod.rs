//! `kraal init`: writes a first manifest, from the template for the kind of application that it finds.

use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const MANIFEST: &str = "kraal.toml";

/// Each application's name, the paths that identify it, and its keys for the manifest. The first match wins.
const APPLICATIONS: [(&str, &[&str], &str); 4] = [
    ("WordPress", &["wp-load.php"], include_str!("wordpress.toml")),
    ("Laravel", &["artisan", "public/index.php"], include_str!("laravel.toml")),
    ("Symfony", &["bin/console", "public/index.php"], include_str!("symfony.toml")),
    ("plain PHP", &["public"], concat!("document_root = \"public\"\n", include_str!("plain.toml"))),
];

pub fn run(folder: PathBuf) -> Result<ExitCode> {
    ensure!(folder.is_dir(), "{} is not a folder: name the one that has the site", folder.display());
    let is_match = |(_, markers, _): &(_, &[&str], _)| markers.iter().all(|marker| folder.join(marker).exists());
    let (kind, _, keys) =
        APPLICATIONS.into_iter().find(is_match).unwrap_or(("plain PHP", &[], include_str!("plain.toml")));
    let dir = toml::Value::from(folder.to_str().context("a manifest is in UTF-8, and that folder's name is not")?);
    let text = format!(include_str!("frame.toml"), kind = kind, name = tenant_name(&folder), dir = dir, keys = keys);
    let mut file = File::create_new(MANIFEST).with_context(|| format!("cannot create {MANIFEST} in this folder"))?;
    file.write_all(text.as_bytes())?;
    println!("Wrote {MANIFEST} for {kind}. Read it, and then: kraal serve {MANIFEST}");
    Ok(ExitCode::SUCCESS)
}

/// Makes a valid tenant name from the folder's name.
fn tenant_name(folder: &Path) -> String {
    let absolute = folder.canonicalize().unwrap_or_default();
    let name = absolute.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name: String = Vec::from_iter(words).join("-").chars().take(32).collect();
    if name.is_empty() { "site".to_owned() } else { name }
}
