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

    /// Takes this user's supplementary groups, and gives it the folder `empty_state`.
    fn prepare(&self, empty_state: Option<&Path>) -> Result<()> {
        match &self.name {
            Some(name) => unistd::initgroups(name, self.group)?,
            None => unistd::setgroups(&[])?,
        }
        if let Some(state) = empty_state {
            std::os::unix::fs::lchown(state, Some(self.user.as_raw()), Some(self.group.as_raw()))?;
        }
        Ok(())
    }

    fn switch(&self, empty_state: Option<&Path>) -> Result<()> {
        self.prepare(empty_state)?;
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

/// Creates the state folder if it is missing, and returns it if it is empty.
fn create_state(state: &Path) -> Result<Option<&Path>> {
    let created = state.parent().map_or(Ok(()), create_parents);
    created
        .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(state))
        .with_context(|| format!("cannot create {}: set `state_dir`", state.display()))?;
    Ok(fs::read_dir(state).is_ok_and(|mut names| names.next().is_none()).then_some(state))
}

/// The process acts as the server's user, and can go back to root. No guest may run in such a process.
pub struct BorrowedUser {
    option: Option<String>,
    /// `None` if the process has not changed its user.
    identity: Option<Identity>,
}

impl BorrowedUser {
    /// The option that makes another `kraal` command choose the same user.
    pub fn option(&self) -> Option<String> {
        self.option.as_ref().map(|user| format!("--user={user}"))
    }

    /// Runs `action` as whoever has started the process. Calls must not be nested.
    pub fn as_invoker<T>(&self, action: impl FnOnce() -> T) -> T {
        let Some(Identity { user, group, .. }) = self.identity else { return action() };
        unistd::seteuid(Uid::from_raw(0))
            .and_then(|()| unistd::setegid(Gid::current()))
            .expect("the saved user is root");
        let result = action();
        unistd::setegid(group).and_then(|()| unistd::seteuid(user)).expect("root may become any user");
        result
    }
}

impl UserOption {
    /// Like `switch`, but changes only the effective user.
    pub fn borrow(&self, state: &Path) -> Result<BorrowedUser> {
        let empty_state = create_state(state)?;
        let before = Uid::effective();
        let identity = match &self.user {
            Some(name) => Some(Identity::parse(name).context("cannot use --user")?),
            None => Identity::parse(DEFAULT_USER).ok().filter(|_| before.is_root()),
        };
        let identity = identity.filter(|identity| identity.user != before);
        if let Some(identity) = &identity {
            ensure!(before.is_root(), "only root can become another user: leave out --user");
            let name = self.user.as_deref().unwrap_or(DEFAULT_USER);
            let changed = identity.prepare(empty_state).and_then(|()| {
                unistd::setegid(identity.group)?;
                Ok(unistd::seteuid(identity.user)?)
            });
            changed.with_context(|| format!("cannot become `{name}`: name a user with --user"))?;
        }
        Ok(BorrowedUser { option: self.user.clone(), identity })
    }

    pub fn is_given(&self) -> bool {
        self.user.is_some()
    }

    /// Switches to the user for good, and returns whether the user has changed. If the folder `state` is missing or
    /// empty, it is first created and given to that user.
    pub fn switch(&self, state: Option<&Path>) -> Result<bool> {
        let empty_state = state.map(create_state).transpose()?.flatten();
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
