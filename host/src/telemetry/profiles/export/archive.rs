//! The profiles on the disk: a file for each format, and `index.json` with a line for each run.

use super::formats;
use crate::config::{self, ProfileFormat as Format};
use crate::telemetry::profiles::{Run, Summary, next_to_evict};
use crate::telemetry::{Counter, PerSecond};
use anyhow::{Context, Result};
use parking_lot::Mutex;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

const INDEX: &str = "index.json";

pub struct Archive {
    settings: config::Profiler,
    folder: PathBuf,
    /// The runs on disk, oldest first.
    index: Mutex<Vec<Summary>>,
    /// The write rate, counted separately for automatic runs (0) and those that the operator has requested (1).
    attempts: [PerSecond; 2],
}

impl Archive {
    pub fn open(settings: &config::Profiler) -> Result<Self> {
        let folder = settings.profiler_output_dir.clone().context("the profiler has no folder")?;
        let lines = fs::read_to_string(folder.join(INDEX)).unwrap_or_default();
        let is_name = |run: &Summary| run.run_id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let index = Vec::from_iter(lines.lines().flat_map(serde_json::from_str).filter(is_name));
        Ok(Self { settings: settings.clone(), folder, index: index.into(), attempts: Default::default() })
    }

    pub fn all(&self) -> Vec<Summary> {
        self.index.lock().clone()
    }

    fn path(&self, id: &str, format: Format) -> PathBuf {
        self.folder.join(format!("{id}.{}", format.extension()))
    }

    pub fn read(&self, run: &Summary, format: Format) -> Option<Vec<u8>> {
        fs::read(self.path(&run.run_id, format)).ok()
    }

    fn replace(&self, path: PathBuf, bytes: &[u8]) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(bytes)?;
        Ok(file.persist(path).map(drop)?)
    }

    /// Writes a run in each configured format. Returns false if `profiler_disk_max_per_sec` has been reached.
    pub fn add(&self, run: &Run) -> Result<bool> {
        let attempts = self.attempts[usize::from(run.summary.source.is_operator_request())].count();
        if attempts > self.settings.profiler_disk_max_per_sec.into() {
            return Ok(false);
        }
        let wanted = &self.settings.profiler_output_formats;
        let id = &run.summary.run_id;
        for format in wanted {
            let bytes = formats::render(&run.recording, *format)?;
            self.replace(self.path(id, *format), &bytes).inspect_err(|_| self.remove_files(id))?;
            run.account.add(Counter::ProfileBytes, format.name(), bytes.len() as u64);
        }
        let formats = wanted.iter().map(|format| format.name().to_owned()).collect();
        let index = &mut *self.index.lock();
        index.push(Summary { formats, ..run.summary.clone() });
        while index.len() > self.settings.profiler_retention_count as usize {
            self.remove_files(&index.remove(next_to_evict(index.iter()).unwrap_or(0)).run_id);
        }
        self.write_index(index).map(|()| true)
    }

    pub fn remove(&self, run: &Summary) -> Result<()> {
        let index = &mut *self.index.lock();
        index.retain(|other| other.run_id != run.run_id);
        self.remove_files(&run.run_id);
        self.write_index(index)
    }

    fn remove_files(&self, id: &str) {
        for format in Format::ALL {
            let _ = fs::remove_file(self.path(id, format));
        }
    }

    fn write_index(&self, index: &[Summary]) -> Result<()> {
        let lines = index.iter().map(|run| Ok(serde_json::to_string(run)? + "\n")).collect::<Result<String>>()?;
        self.replace(self.folder.join(INDEX), lines.as_bytes())
    }
}
