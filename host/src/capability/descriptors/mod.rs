//! An instance's open files, directories, sockets and standard streams, and what is common to them.

mod kept;
mod poll;

pub use kept::KeptDescriptor;

use super::files::OpenFile;
use super::sockets::Socket;
use super::wit::Error;
use super::wit::descriptors::{self, Events};
use super::wit::process::{Host as _, Level};
use super::wit::sockets::Host as _;
use crate::filesystem::Listing;
use crate::runtime::State;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

/// The guest's `FD_SETSIZE`. A tenant's limits are usually far lower.
const MAX_DESCRIPTORS: usize = 32768;

/// What one call moves. It bounds how long the call holds a PHP thread, and what it allocates.
pub const MAX_TRANSFER: usize = 256 << 10;

/// How many lines one write to the log takes, for the same reason.
const MAX_LINES: usize = 64;

pub enum Descriptor {
    File(OpenFile),
    Directory(Listing),
    Socket(Socket),
    /// One of this process's own streams, for `kraal run`.
    Standard(OwnedFd),
    /// A server's standard stream: it reads as empty, and what is written is logged.
    Log(Level),
    /// What was open when the image was made, and cannot be had again.
    Closed,
    /// A file that was open when the image was made, and cannot be opened again. Each use fails, since to read as empty
    /// would be a wrong result.
    Lost,
}

impl Descriptor {
    pub fn real(&self) -> Result<BorrowedFd<'_>, Error> {
        match self {
            Self::File(file) => Ok(file.as_fd()),
            Self::Socket(socket) => Ok(socket.as_fd()),
            Self::Standard(stream) => Ok(stream.as_fd()),
            Self::Directory(_) => Err(Error::IsDirectory),
            Self::Log(_) => Err(Error::NotSeekable),
            Self::Closed => Err(Error::BrokenPipe),
            Self::Lost => Err(Error::Io),
        }
    }
}

#[derive(Default)]
pub struct Descriptors(Vec<Option<Arc<Descriptor>>>);

impl Descriptors {
    pub fn of(streams: impl IntoIterator<Item = Option<Arc<Descriptor>>>) -> Self {
        Self(streams.into_iter().collect())
    }

    pub fn to_log() -> Self {
        Self::of([Level::Info, Level::Info, Level::Warning].map(|level| Some(Descriptor::Log(level).into())))
    }

    pub fn of_this_process() -> io::Result<Self> {
        let copy = |stream: BorrowedFd| stream.try_clone_to_owned().map(|copy| Some(Descriptor::Standard(copy).into()));
        Ok(Self::of([copy(io::stdin().as_fd())?, copy(io::stdout().as_fd())?, copy(io::stderr().as_fd())?]))
    }

    pub fn replace(&mut self, number: u32, descriptor: Descriptor) {
        self.0.get_mut(number as usize).into_iter().zip([descriptor]).for_each(|(old, new)| *old = Some(new.into()));
    }

    pub fn get(&self, number: u32) -> Result<&Arc<Descriptor>, Error> {
        self.0.get(number as usize).and_then(Option::as_ref).ok_or(Error::BadDescriptor)
    }

    pub fn insert(&mut self, descriptor: impl Into<Arc<Descriptor>>) -> Result<u32, Error> {
        let free = self.0.iter().position(Option::is_none).unwrap_or(self.0.len());
        let number = u32::try_from(free).ok().filter(|_| free < MAX_DESCRIPTORS).ok_or(Error::TooManyDescriptors)?;
        self.0.resize(self.0.len().max(free + 1), None);
        self.0[free] = Some(descriptor.into());
        Ok(number)
    }

    pub fn remove(&mut self, number: u32) -> Result<(), Error> {
        self.0.get_mut(number as usize).and_then(Option::take).map(drop).ok_or(Error::BadDescriptor)
    }
}

pub fn read_buffer(limit: u32) -> Vec<u8> {
    Vec::with_capacity(MAX_TRANSFER.min(limit as usize))
}

pub fn transferable(data: &[u8]) -> &[u8] {
    &data[..data.len().min(MAX_TRANSFER)]
}

pub fn count(transferred: usize) -> u32 {
    transferred.try_into().unwrap_or(u32::MAX)
}

impl descriptors::Host for State {
    fn read(&mut self, number: u32, limit: u32) -> Result<Vec<u8>, Error> {
        let descriptor = self.descriptors.get(number)?;
        match **descriptor {
            Descriptor::Log(_) | Descriptor::Closed => return Ok(Vec::new()),
            Descriptor::Socket(_) => return self.receive(number, limit, false).map(|(data, _sender)| data),
            // The stream is shared with other processes, so it cannot be made non-blocking.
            Descriptor::Standard(_) if poll::ready_now(&[(Some(descriptor.clone()), Events::READABLE)])?.is_none() => {
                return Err(Error::Again);
            }
            _ => {}
        }
        let mut data = read_buffer(limit);
        rustix::io::read(descriptor.real()?, rustix::buffer::spare_capacity(&mut data))?;
        Ok(data)
    }

    fn write(&mut self, number: u32, data: Vec<u8>) -> Result<u32, Error> {
        let data = transferable(&data);
        match &**self.descriptors.get(number)? {
            &Descriptor::Log(level) => {
                let lines: Vec<_> = data.split_inclusive(|byte| *byte == b'\n').take(MAX_LINES).collect();
                for line in &lines {
                    match (&mut self.job_output, line.strip_suffix(b"\n").unwrap_or(line)) {
                        (Some(output), _) => output.add(level, line),
                        (None, []) => {}
                        (None, message) => self.log(level, message.to_vec()),
                    }
                }
                Ok(count(lines.iter().map(|line| line.len()).sum()))
            }
            Descriptor::File(file) => self.change_files(|_| file.write(data, None)).map(count),
            Descriptor::Socket(socket) => Ok(self.count_traffic("sent", rustix::io::write(socket, data)?)),
            descriptor => Ok(count(rustix::io::write(descriptor.real()?, data)?)),
        }
    }

    fn duplicate(&mut self, number: u32) -> Result<u32, Error> {
        self.descriptors.insert(self.descriptors.get(number)?.clone())
    }

    fn close(&mut self, number: u32) -> Result<(), Error> {
        self.descriptors.remove(number)
    }

    fn is_terminal(&mut self, number: u32) -> bool {
        matches!(self.descriptors.get(number).map(|found| &**found), Ok(Descriptor::Standard(stream)) if stream.is_terminal())
    }
}
