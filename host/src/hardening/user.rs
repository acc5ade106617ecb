//! Drops root privileges.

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
pub struct UserOption {
    /// The user for root to become [default: www-data]
    #[arg(long, value_name = "NAME|UID[:GID]")]
    user: Option<String>,
}

/// The effective user's name. It is cached, so call this only after root has been dropped.
pub fn user_name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        User::from_uid(Uid::effective()).ok().flatten().map_or_else(|| Uid::effective().to_string(), |user| user.name)
    });
    &NAME
}

/// Context for an error that may be due to the permissions of the current user.
pub fn as_user() -> String {
    format!("as the user {} (see --user)", user_name())
}

struct Identity {
    user: Uid,
    group: Gid,
    /// The user's name in the system's user database, if it is listed. It determines the supplementary groups.
    name: Option<CString>,
}

impl Identity {
    /// Parses the value of `--user`.
    fn parse(text: &str) -> Result<Self> {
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

    /// Gives the folder `empty_state` to this user, and then switches to the user.
    fn switch(&self, empty_state: Option<&Path>) -> Result<()> {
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

/// Creates the parents of the state folder. Root owns them, so their mode must let the server's user traverse them.
fn create_parents(folder: &Path) -> io::Result<()> {
    let existing = folder.ancestors().find(|above| above.is_dir()).unwrap_or(folder);
    let rest = folder.strip_prefix(existing).unwrap_or(folder);
    create_open_folders(&Dir::open_ambient_dir(existing, cap_std::ambient_authority())?, rest)
}

impl UserOption {
    pub fn is_given(&self) -> bool {
        self.user.is_some()
    }

    /// Switches to the user for good, and returns whether the user has changed. If the folder `state` is missing or
    /// empty, it is first created and given to that user.
    pub fn switch(&self, state: Option<&Path>) -> Result<bool> {
        if let Some(state) = state {
            let created = state.parent().map_or(Ok(()), create_parents);
            created
                .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(state))
                .with_context(|| format!("cannot create {}: set `state_dir`", state.display()))?;
        }
        let empty_state = state.filter(|state| fs::read_dir(state).is_ok_and(|mut names| names.next().is_none()));
        let before = Uid::effective();
        match &self.user {
            Some(name) => {
                let identity = Identity::parse(name).context("cannot use --user")?;
                if identity.user != before {
                    ensure!(before.is_root(), "only root can become another user: leave out --user");
                    identity.switch(empty_state).with_context(|| format!("cannot become `{name}`"))?;
                }
            }
            None if before.is_root() => {
                if let Err(error) = Identity::parse(DEFAULT_USER).and_then(|identity| identity.switch(empty_state)) {
                    tracing::warn!(
                        "cannot become {DEFAULT_USER}, and so staying root; name a user with --user: {error:#}"
                    );
                }
            }
            None => {}
        }
        Ok(Uid::effective() != before)
    }
}
