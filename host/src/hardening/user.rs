//! Gives up root.

use crate::filesystem::create_open_folders;
use anyhow::{Context, Result, ensure};
use cap_std::fs::Dir;
use nix::unistd::{self, Gid, Group, Uid, User};
use std::ffi::CString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::LazyLock;

const DEFAULT_USER: &str = "www-data";

#[derive(clap::Args)]
pub struct Account {
    /// The user for root to become [default: www-data]
    #[arg(long, value_name = "NAME|UID[:GID]")]
    pub user: Option<String>,
}

/// Ask only once root has been given up.
pub fn user_name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        User::from_uid(Uid::effective()).ok().flatten().map_or_else(|| Uid::effective().to_string(), |user| user.name)
    });
    &NAME
}

/// For a failure that another user might not have had.
pub fn as_user() -> String {
    format!("as the user {} (see --user)", user_name())
}

struct Identity {
    user: Uid,
    group: Gid,
    /// That of the list of users, which decides the other groups.
    name: Option<CString>,
}

impl Identity {
    fn named(text: &str) -> Result<Self> {
        let (name, group) = text.split_once(':').map_or((text, None), |(name, group)| (name, Some(group)));
        let number = name.parse().ok().map(Uid::from_raw);
        let listed = number.map_or_else(|| User::from_name(name), User::from_uid).ok().flatten();
        let user =
            number.or(listed.as_ref().map(|user| user.uid)).with_context(|| format!("there is no user `{name}`"))?;
        let group = match group {
            Some(group) => group.parse().map(Gid::from_raw).or_else(|_| {
                Group::from_name(group)?.map(|found| found.gid).with_context(|| format!("there is no group `{group}`"))
            })?,
            None => listed.as_ref().map_or(Gid::from_raw(user.as_raw()), |user| user.gid),
        };
        Ok(Self { user, group, name: listed.and_then(|user| CString::new(user.name).ok()) })
    }

    fn assume(&self, empty_state: Option<&Path>) -> Result<()> {
        match &self.name {
            Some(name) => unistd::initgroups(name, self.group)?,
            None => unistd::setgroups(&[])?,
        }
        if let Some(state) = empty_state {
            std::os::unix::fs::lchown(state, Some(self.user.as_raw()), Some(self.group.as_raw()))?;
        }
        unistd::setresgid(self.group, self.group, self.group)?;
        Ok(unistd::setresuid(self.user, self.user, self.user)?)
    }
}

/// Root makes these folders, and the server's user must be able to pass through them.
fn create_way_to_state(folder: &Path) -> io::Result<()> {
    let existing = folder.ancestors().find(|above| above.is_dir()).unwrap_or(folder);
    let rest = folder.strip_prefix(existing).unwrap_or(folder);
    create_open_folders(&Dir::open_ambient_dir(existing, cap_std::ambient_authority())?, rest)
}

impl Account {
    /// Becomes the user for good, and says whether that was a change. First it makes a `state` folder for that user,
    /// unless there is one with something in it.
    pub fn assume(&self, state: Option<&Path>) -> Result<bool> {
        if let Some(state) = state {
            let made = state.parent().map_or(Ok(()), create_way_to_state);
            made.and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(state))
                .with_context(|| format!("cannot create {}: set `state_dir`", state.display()))?;
        }
        let empty_state = state.filter(|state| fs::read_dir(state).is_ok_and(|mut names| names.next().is_none()));
        let before = Uid::effective();
        match &self.user {
            Some(name) => {
                let identity = Identity::named(name).context("cannot use --user")?;
                if identity.user != before {
                    ensure!(before.is_root(), "only root can become another user: leave out --user");
                    identity.assume(empty_state).with_context(|| format!("cannot become `{name}`"))?;
                }
            }
            None if before.is_root() => {
                if let Err(fault) = Identity::named(DEFAULT_USER).and_then(|identity| identity.assume(empty_state)) {
                    tracing::warn!(
                        "cannot become {DEFAULT_USER}, and so staying root; name a user with --user: {fault:#}"
                    );
                }
            }
            None => {}
        }
        Ok(Uid::effective() != before)
    }
}
