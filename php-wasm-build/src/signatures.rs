//! Turns `stubs/oxphp.stub.php` into the C that declares its functions and classes, with PHP's own generator.

use crate::cache::{Cache, Inputs};
use crate::checkout;
use crate::command::run;
use crate::debian::{Package, Patches};
use crate::php::patched_source;
use anyhow::Result;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

pub const HEADER: &str = "oxphp_arginfo.h";

const PARSER: Package = Package { patches: Patches::Security, ..Package::named("php-parser") };

/// The generator downloads PHP-Parser unless it finds a folder of this name beside itself.
const PARSER_FOLDER: &str = "PHP-Parser-5.0.0";

/// Returns the folder of the header.
pub fn generate(cache: &Cache) -> Result<PathBuf> {
    let files = [patched_source(cache)?.join("build/gen_stub.php"), checkout::path("stubs/oxphp.stub.php")?];
    let inputs = files.iter().try_fold(Inputs::new().text(PARSER.fingerprint()), |inputs, file| inputs.file(file))?;
    cache.step("signatures", &inputs, |folder| {
        PARSER.unpack(cache, &folder.join(PARSER_FOLDER))?;
        let copies = ["gen_stub.php", "oxphp.stub.php"].map(|name| folder.join(name));
        for (file, copy) in files.iter().zip(&copies) {
            fs::copy(file, copy)?;
        }
        run(Command::new("php").args(copies)).map(drop)
    })
}
