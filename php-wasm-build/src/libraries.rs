//! Builds the libraries that `recipes/` describes, and installs each in a prefix of its own.

use crate::cache::{Cache, Inputs};
use crate::command::{make, run_logged};
use crate::recipes::{Origin, Recipe, Step};
use crate::source::{Source, apply_patches, patches};
use crate::toolchain::Toolchain;
use anyhow::Result;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const MAKEFILE: &str = include_str!("library.mk");

#[derive(Clone)]
pub struct Library {
    recipe: &'static Recipe,
    prefix: PathBuf,
    needs: Vec<Library>,
}

impl Library {
    pub fn name(&self) -> &str {
        self.recipe.name
    }

    pub fn archives(&self) -> impl Iterator<Item = PathBuf> {
        self.recipe.archives.iter().map(|name| self.prefix.join(format!("lib/lib{name}.a")))
    }

    pub fn headers(&self) -> PathBuf {
        self.prefix.join("include")
    }

    fn with_needs(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.needs)
    }

    /// The folder that the library is installed in.
    pub fn folder(&self) -> &Path {
        &self.prefix
    }

    /// The same as a cache key: the folder's name is the hash of the library's inputs.
    pub fn prefix(&self) -> &[u8] {
        self.prefix.as_os_str().as_encoded_bytes()
    }

    /// Arguments with which PHP's `configure` finds the library without pkg-config.
    pub fn php_arguments(&self) -> Vec<String> {
        let Some(package) = self.recipe.php_package else { return Vec::new() };
        let links =
            |library: &Self| format!("-L{}/lib -l{}", library.prefix.display(), library.recipe.archives.join(" -l"));
        let links = self.with_needs().map(links).collect::<Vec<_>>().join(" ");
        vec![format!("{package}_CFLAGS=-I{}", self.headers().display()), format!("{package}_LIBS={links}")]
    }

    /// Splits a step's text into arguments, and replaces each `{name}` with that library's prefix.
    fn words(&self, text: &str) -> Vec<String> {
        let fill = |word: String, library: &Self| {
            word.replace(&format!("{{{}}}", library.recipe.name), &library.prefix.to_string_lossy())
        };
        text.split_whitespace().map(|word| self.with_needs().fold(word.to_owned(), fill)).collect()
    }

    fn install(&self, cache: &Cache, toolchain: &Toolchain) -> Result<()> {
        let tree = self.prefix.join("tree");
        fs::create_dir(&tree)?;
        match &self.recipe.origin {
            Origin::Debian(package) => package.unpack(cache, &tree)?,
            Origin::Archive { url, sha256 } => {
                Source { sha256, urls: vec![(*url).to_owned()] }.unpack(cache, &tree, 1)?
            }
        }
        apply_patches(self.recipe.name, &tree)?;
        for step in self.recipe.steps {
            let mut command = self.command(step, &tree)?;
            run_logged(toolchain.set_environment(&mut command).current_dir(&tree), &self.prefix.join("build.log"))?;
        }
        Ok(fs::remove_dir_all(tree)?)
    }

    fn command(&self, step: &Step, tree: &Path) -> Result<Command> {
        let mut command = make(tree);
        let prefix = self.prefix.display();
        match step {
            Step::Make(arguments) => command.args(self.words(arguments)),
            Step::Configure(line) => {
                let mut words = self.words(line);
                command = Command::new(tree.join(words.remove(0)));
                command.arg(format!("--prefix={prefix}")).args(words)
            }
            Step::CMake(options) => {
                command = Command::new("cmake");
                command.args(["-S.", "-Bout", "-DCMAKE_SYSTEM_NAME=Generic", "-DCMAKE_SYSTEM_PROCESSOR=wasm32"]);
                command.args(["-DBUILD_SHARED_LIBS=OFF", "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_INSTALL_LIBDIR=lib"]);
                command.arg(format!("-DCMAKE_INSTALL_PREFIX={prefix}")).args(self.words(options))
            }
            Step::Compile { sources, flags } => {
                fs::write(tree.join("kraal.mk"), MAKEFILE)?;
                command.arg("--file=kraal.mk").args(self.archives().map(|path| format!("ARCHIVE={}", path.display())));
                command.args(
                    [("SOURCES", sources), ("FLAGS", flags)]
                        .map(|(name, text)| format!("{name}={}", self.words(text).join(" "))),
                )
            }
            Step::Shell(line) => {
                command = Command::new("sh");
                if let Origin::Debian(package) = &self.recipe.origin {
                    let version = package.version()?.split(['+', '~']).next().unwrap_or_default();
                    command
                        .env("VERSION", version)
                        .envs(["MAJOR", "MINOR", "PATCH"].into_iter().zip(version.split('.')));
                }
                command.arg("-ec").arg(self.words(line).join(" "))
            }
            Step::Install(files, place) => {
                fs::create_dir_all(self.prefix.join(place.rsplit_once('/').unwrap_or_default().0))?;
                command = Command::new("sh");
                command
                    .arg("-c")
                    .arg(format!("cp -R {} \"$0\"", self.words(files).join(" ")))
                    .arg(self.prefix.join(place))
            }
        };
        Ok(command)
    }
}

pub fn build(
    cache: &Cache,
    toolchain: &Toolchain,
    recipes: impl Iterator<Item = &'static Recipe>,
) -> Result<Vec<Library>> {
    let mut built: Vec<Library> = Vec::new();
    for recipe in recipes {
        let needs: Vec<_> =
            built.iter().filter(|library| recipe.needs.contains(&library.recipe.name)).cloned().collect();
        let origin = match &recipe.origin {
            Origin::Debian(package) => package.fingerprint(),
            Origin::Archive { sha256, .. } => (*sha256).to_owned(),
        };
        let mut inputs: Inputs =
            toolchain.inputs.clone().text(origin).text(format!("{:?}", recipe.steps)).text(MAKEFILE);
        inputs = needs.iter().map(Library::prefix).fold(inputs, Inputs::text);
        for patch in patches(recipe.name)? {
            inputs = inputs.file(&patch)?;
        }
        let at = |prefix: &Path| Library { recipe, prefix: prefix.to_owned(), needs: needs.clone() };
        built.push(at(&cache.step(recipe.name, &inputs, |prefix| at(prefix).install(cache, toolchain))?));
    }
    Ok(built)
}
