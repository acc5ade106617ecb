//! Decides where each of an archive's trees goes: only to folders that are the tenant's alone.

use super::Subject;
use super::format::{self, Description, Report};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

/// A folder or file of the host that is to be replaced by a member of the archive.
pub struct Place {
    pub member: PathBuf,
    pub host: PathBuf,
    /// The paths below it that the tenant's settings name, such as its error pages. The archive must not turn them
    /// into links to elsewhere.
    pub named: Vec<PathBuf>,
    /// The writable folders below it.
    pub writable: Vec<PathBuf>,
    /// Whether it is in the state folder, where nothing needs root.
    pub is_state: bool,
}

pub struct Plan {
    pub places: Vec<Place>,
    /// The trees whose members are passed over, unless they are in one of the places.
    pub skipped: Vec<PathBuf>,
}

pub fn plan(subject: &Subject, archive: &Description, is_new: bool, report: &mut Report) -> Result<Plan> {
    let Subject { manifest, config, tenant } = subject;
    let (dir, mounts) = tenant.files.mounts.split_first().context("the tenant has no `dir`")?;
    let mut trees = vec![(PathBuf::from(format::FILES), dir)];
    for (index, stored) in archive.mounts.iter().enumerate().filter(|(_, mount)| mount.writable) {
        let mount = mounts.iter().find(|mount| mount.guest == Path::new(&stored.guest) && !mount.writable.is_empty());
        let missing = || format!("the archive has data for {:?}: give the tenant a writable mount there", stored.guest);
        trees.push((format::mount(index), mount.with_context(missing)?));
    }
    for mount in mounts.iter().filter(|mount| !mount.writable.is_empty()) {
        if trees.iter().all(|(_, other)| *other != mount) {
            report.note(format_args!("{} is left as it is: the archive has no such mount.", mount.host.display()));
        }
    }

    let (own, foreign) = manifest.named_paths(config, &tenant.name);
    let others = config.tenants.iter().filter(|other| other.name != tenant.name);
    let mounted = Vec::from_iter(others.flat_map(|other| &other.files.mounts).map(|mount| &mount.host));
    let is_shared = |host: &Path| {
        foreign.iter().chain(&tenant.files.hidden).any(|path| path.starts_with(host))
            || mounted.iter().any(|other| host.starts_with(other))
    };
    let place = |member, host: PathBuf, writable| {
        let below = own.iter().filter_map(|path| path.strip_prefix(&host).ok()).map(Path::to_owned);
        Place { member, named: below.collect(), writable, host, is_state: false }
    };

    let tmp = Place { is_state: true, ..place(format::TMP.into(), tenant.files.tmp.clone(), Vec::new()) };
    let mut plan = Plan { places: vec![tmp], skipped: Vec::new() };
    for (member, mount) in trees {
        let host = &mount.host;
        let shown = host.display();
        if is_new {
            ensure!(is_vacant(host), "{shown} is not empty: name a new folder");
            ensure!(!is_shared(host), "{shown} overlaps what another tenant or the server uses: name another folder");
        }
        if !is_shared(host) {
            plan.places.push(place(member, host.clone(), mount.writable.clone()));
            continue;
        }
        report.note(format_args!(
            "Only the writable folders of {shown} are restored, since another tenant or the server uses it too."
        ));
        for folder in mount.outermost_writable().filter(|folder| mount.enclosing_writable(folder).is_none()) {
            let real = host.join(folder).canonicalize().unwrap_or_else(|_| host.join(folder));
            if let Some(inside) = real.strip_prefix(host).ok().filter(|_| !is_shared(&real)) {
                plan.places.push(place(member.join(inside), real.clone(), Vec::new()));
            }
        }
        plan.skipped.push(member);
    }

    // A mount that lies inside `dir` is in the archive twice, and is restored along with `dir`.
    let mut places = std::mem::take(&mut plan.places);
    places.sort_by(|one, other| one.host.cmp(&other.host));
    for place in places {
        match plan.places.iter().find(|outer| place.host.starts_with(&outer.host)) {
            Some(outer) => {
                ensure!(!is_new, "{} is inside {}: name separate folders", place.host.display(), outer.host.display());
                plan.skipped.push(place.member);
            }
            None => plan.places.push(place),
        }
    }
    Ok(plan)
}

pub fn is_vacant(path: &Path) -> bool {
    match path.read_dir() {
        Ok(mut names) => names.next().is_none(),
        Err(error) => error.kind() == std::io::ErrorKind::NotFound,
    }
}
