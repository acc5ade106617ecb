//! The table from the guest's descriptor numbers to what they name.

use super::{OpenFile, Socket};
use crate::filesystem::Listing;
use crate::wit::Error;
use crate::wit::process::Level;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

/// The guest's `FD_SETSIZE`. A tenant's limits are usually far lower.
pub const MAX_DESCRIPTORS: usize = 32768;

/// The most that one call reads or writes. It bounds how long the call holds a PHP thread, and what it allocates.
pub const MAX_TRANSFER: usize = 256 << 10;

pub enum Descriptor {
    File(OpenFile),
    Directory(Listing),
    Socket(Socket),
    /// One of this process's own streams, for `kraal run`.
    Standard(OwnedFd),
    /// A server's standard stream: it reads as empty, and what is written is logged.
    Log(Level),
    /// A socket or a stream that was open when the image was made. It reads as closed by its peer.
    Closed,
    /// A file that was open when the image was made, and cannot be opened again. Each use fails, since reading it as
    /// empty would give a wrong result.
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

    pub fn pollable(&self) -> Result<BorrowedFd<'_>, Error> {
        if let Self::Socket(socket) = self { Ok(socket.pollable()) } else { self.real() }
    }
}

#[derive(Default)]
pub struct Descriptors(pub(super) Vec<Option<Arc<Descriptor>>>);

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
        if let Some(slot) = self.0.get_mut(number as usize) {
            *slot = Some(descriptor.into());
        }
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
