//! Queues log lines for a thread that writes them to standard output, so that a slow reader never blocks the server.

use parking_lot::{Condvar, Mutex};
use std::io::{self, Write};
use std::time::Duration;

/// Past this, lines are dropped and counted.
const MAX_QUEUED_BYTES: usize = 8 << 20;

/// How long a reader that has stopped can delay the end of the process.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

struct Lines {
    bytes: Vec<u8>,
    dropped: u64,
    has_writer: bool,
    is_writing: bool,
}

static LINES: Mutex<Lines> = Mutex::new(Lines { bytes: Vec::new(), dropped: 0, has_writer: false, is_writing: false });
static CHANGED: Condvar = Condvar::new();

/// The writer for `tracing`. Each write must be a whole line.
pub struct Queue;

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut lines = LINES.lock();
        if !lines.has_writer {
            return io::stdout().write_all(line).map(|()| line.len());
        } else if lines.bytes.len() + line.len() > MAX_QUEUED_BYTES {
            lines.dropped += 1;
        } else {
            lines.bytes.extend_from_slice(line);
            CHANGED.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts the writing thread. Until then, lines are written synchronously.
pub fn start_writer() -> io::Result<Writer> {
    std::thread::Builder::new().name("kraal-log".into()).spawn(write_all_lines)?;
    LINES.lock().has_writer = true;
    Ok(Writer(()))
}

/// Dropping this waits for the queued lines to be written.
pub struct Writer(());

impl Drop for Writer {
    fn drop(&mut self) {
        CHANGED.wait_while_for(&mut LINES.lock(), |lines| lines.is_writing || !lines.bytes.is_empty(), FLUSH_TIMEOUT);
    }
}

fn write_all_lines() {
    loop {
        let (bytes, dropped) = {
            let mut lines = LINES.lock();
            lines.is_writing = false;
            CHANGED.notify_all();
            CHANGED.wait_while(&mut lines, |lines| lines.bytes.is_empty());
            lines.is_writing = true;
            (std::mem::take(&mut lines.bytes), std::mem::take(&mut lines.dropped))
        };
        // There is nowhere left to report a failure.
        let _ = io::stdout().write_all(&bytes);
        if dropped > 0 {
            tracing::warn!(
                event = "log_dropped",
                lines = dropped,
                "dropped log lines: standard output is read too slowly"
            );
        }
    }
}
