//! The extensions that are compiled outside PHP's `configure`, so that adding or changing one compiles nothing else.
//!
//! Each is in `ext/NAME` of PHP's tree, where `patches/php` can reach it. `guest-shims/startup/modules.c` registers it.

use crate::cache::{Cache, Inputs};
use crate::command::run;
use crate::debian::{Package, Patches};
use crate::libraries::Library;
use anyhow::{Context, Result};
use std::path::Path;
use std::process::Command;

struct Extension {
    name: &'static str,
    /// Where it comes from, unless it comes with PHP.
    package: Option<Package>,
    /// Globs of C files, relative to its folder.
    sources: &'static str,
    /// What its `config.m4` would define. A path in a flag is relative to PHP's tree.
    flags: &'static str,
    /// The recipes whose headers it includes.
    libraries: &'static [&'static str],
    /// Whether its code takes `long` to have 64 bits, and so must go through `widen-long.pl`.
    needs_wide_long: bool,
}

const PLAIN: Extension =
    Extension { name: "", package: None, sources: "*.c", flags: "", libraries: &[], needs_wide_long: false };

const EXTENSIONS: &[Extension] = &[
    Extension { name: "bz2", flags: "-DHAVE_BZ2", libraries: &["bzip2"], ..PLAIN },
    Extension { name: "curl", flags: "-include kraal-include/extensions/curl.h", libraries: &["curl"], ..PLAIN },
    Extension {
        name: "gd",
        sources: "gd.c libgd/gd.c libgd/gd_*.c libgd/gdcache.c libgd/gdf*.c libgd/gdhelpers.c libgd/gdkanji.c
            libgd/gdtables.c libgd/gdxpm.c libgd/wbmp.c",
        flags: "-Iext/gd/libgd -Wno-strict-prototypes -DHAVE_GD_BUNDLED -DHAVE_GD_BMP -DHAVE_GD_TGA -DHAVE_LIBPNG
            -DHAVE_GD_PNG -DHAVE_LIBJPEG -DHAVE_GD_JPG -DHAVE_LIBWEBP -DHAVE_GD_WEBP -DHAVE_LIBFREETYPE
            -DHAVE_GD_FREETYPE -DHAVE_LIBAVIF -DHAVE_GD_AVIF -DHAVE_XPM -DHAVE_GD_XPM",
        libraries: &["zlib", "png", "jpeg", "webp", "freetype", "avif", "xpm"],
        ..PLAIN
    },
    Extension {
        name: "imagick",
        package: pecl("php-imagick"),
        flags: "-Os -DIM_MAGICKWAND_HEADER_STYLE_SEVEN",
        libraries: &["imagemagick"],
        ..PLAIN
    },
    Extension { name: "gmp", flags: "-include kraal-include/extensions/gmp.h", libraries: &["gmp"], ..PLAIN },
    Extension { name: "igbinary", package: pecl("php-igbinary"), sources: "src/php7/*.c", ..PLAIN },
    Extension {
        name: "ldap",
        flags: "-DHAVE_3ARG_SETREBINDPROC -DHAVE_LDAP_CONTROL_FIND -DHAVE_LDAP_EXTENDED_OPERATION
            -DHAVE_LDAP_EXTENDED_OPERATION_S -DHAVE_LDAP_PARSE_EXTENDED_RESULT -DHAVE_LDAP_PARSE_REFERENCE
            -DHAVE_LDAP_PARSE_RESULT -DHAVE_LDAP_PASSWD -DHAVE_LDAP_REFRESH_S -DHAVE_LDAP_START_TLS_S
            -DHAVE_LDAP_WHOAMI_S",
        libraries: &["openldap"],
        ..PLAIN
    },
    Extension {
        name: "gettext",
        flags: "-Ikraal-include/extensions/gettext -DHAVE_LIBINTL -DHAVE_NGETTEXT -DHAVE_DNGETTEXT -DHAVE_DCNGETTEXT
            -DHAVE_BIND_TEXTDOMAIN_CODESET",
        ..PLAIN
    },
    Extension {
        name: "redis",
        package: pecl("php-redis"),
        sources: "*.c liblzf/*.c",
        flags:
            "-DPHP_SESSION -DHAVE_REDIS_IGBINARY -DHAVE_REDIS_JSON -DHAVE_REDIS_LZ4 -DHAVE_REDIS_LZF -DHAVE_REDIS_ZSTD
            -Iext/redis/liblzf",
        libraries: &["lz4", "zstd"],
        needs_wide_long: true,
    },
    Extension { name: "xsl", flags: "-DHAVE_XSL_EXSLT", libraries: &["libxslt"], ..PLAIN },
    Extension {
        name: "zip",
        flags: "-DHAVE_ZIP -DHAVE_CANCEL_CALLBACK -DHAVE_ENCRYPTION -DHAVE_LIBZIP_VERSION -DHAVE_METHOD_SUPPORTED
            -DHAVE_PROGRESS_CALLBACK -DHAVE_SET_MTIME",
        libraries: &["zip"],
        ..PLAIN
    },
];

const WIDEN_LONG: &str = include_str!("widen-long.pl");

const fn pecl(package: &'static str) -> Option<Package> {
    Some(Package { patches: Patches::Security, ..Package::named(package) })
}

fn packages() -> impl Iterator<Item = (&'static str, &'static Package)> {
    EXTENSIONS.iter().filter_map(|extension| Some((extension.name, extension.package.as_ref()?)))
}

fn widened() -> impl Iterator<Item = &'static str> {
    EXTENSIONS.iter().filter(|extension| extension.needs_wide_long).map(|extension| extension.name)
}

/// Adds what [`unpack`] and [`widen_long`] depend on.
pub fn source_inputs(inputs: Inputs) -> Inputs {
    let inputs = packages().fold(inputs, |inputs, (name, package)| inputs.text(name).text(package.fingerprint()));
    widened().fold(inputs.text(WIDEN_LONG), Inputs::text)
}

/// Unpacks into PHP's tree the extensions that do not come with it.
pub fn unpack(cache: &Cache, tree: &Path) -> Result<()> {
    packages().try_for_each(|(name, package)| package.unpack(cache, &tree.join("ext").join(name)))
}

pub fn widen_long(tree: &Path) -> Result<()> {
    widened().try_for_each(|name| {
        let mut widen = Command::new("sh");
        widen.args(["-c", "perl -pi -e \"$0\" *.[ch]", WIDEN_LONG]);
        run(widen.current_dir(tree.join("ext").join(name))).map(drop)
    })
}

/// The rules with which `php.mk` compiles `EXTENSION_OBJECTS`.
pub fn rules(libraries: &[Library]) -> Result<String> {
    EXTENSIONS.iter().map(|extension| extension.rules(libraries)).collect()
}

impl Extension {
    fn rules(&self, libraries: &[Library]) -> Result<String> {
        let name = self.name;
        let mut flags = Vec::from_iter(self.flags.split_whitespace().map(String::from));
        for wanted in self.libraries {
            let library = libraries.iter().find(|library| library.name() == *wanted);
            let library = library.with_context(|| format!("{name} needs {wanted}, which has no recipe"))?;
            flags.push(format!("-I{}", library.headers().display()));
        }
        let flags = flags.join(" ");
        let sources = Vec::from_iter(self.sources.split_whitespace().map(|glob| format!("ext/{name}/{glob}")));
        let sources = sources.join(" ");
        // `make` does not notice a change of flags, so each set of them has a folder of its own.
        let objects = format!("objects/{name}-{}", Inputs::new().text(&flags).hash());
        Ok(format!(
            "EXTENSION_OBJECTS += $(patsubst %.c,{objects}/%.o,$(wildcard {sources}))\n\
             {objects}/%.o: %.c\n\tmkdir -p $(@D)\n\t$(COMPILE) -Iext/{name} {flags}\n"
        ))
    }
}
