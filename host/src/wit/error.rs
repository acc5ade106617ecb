//! Converts the host's I/O errors to the error codes that the guest receives.

use super::Error;
use rustix::io::Errno;
use std::io::{self, ErrorKind};

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match (Errno::from_io_error(&error), error.kind()) {
            (Some(errno), _) => errno.into(),
            (None, ErrorKind::PermissionDenied) => Self::Access,
            (None, ErrorKind::NotFound) => Self::NotFound,
            (None, ErrorKind::InvalidInput) => Self::Invalid,
            (None, _) => Self::Io,
        }
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::ACCESS => Self::Access,
            Errno::ADDRNOTAVAIL => Self::AddressNotAvailable,
            Errno::AGAIN | Errno::INTR => Self::Again,
            Errno::ALREADY => Self::Already,
            Errno::BADF => Self::BadDescriptor,
            Errno::PIPE => Self::BrokenPipe,
            Errno::BUSY => Self::Busy,
            Errno::CONNABORTED => Self::ConnectionAborted,
            Errno::CONNREFUSED => Self::ConnectionRefused,
            Errno::CONNRESET => Self::ConnectionReset,
            Errno::XDEV => Self::CrossDevice,
            Errno::EXIST => Self::Exists,
            Errno::AFNOSUPPORT => Self::FamilyNotSupported,
            Errno::FBIG => Self::FileTooLarge,
            Errno::HOSTUNREACH => Self::HostUnreachable,
            Errno::INPROGRESS => Self::InProgress,
            Errno::INVAL => Self::Invalid,
            Errno::ISCONN => Self::IsConnected,
            Errno::ISDIR => Self::IsDirectory,
            Errno::LOOP => Self::LinkLoop,
            Errno::MSGSIZE => Self::MessageTooLarge,
            Errno::NAMETOOLONG => Self::NameTooLong,
            Errno::NETUNREACH => Self::NetworkUnreachable,
            Errno::NOMEM => Self::NoMemory,
            Errno::NOSPC | Errno::DQUOT => Self::NoSpace,
            Errno::NOTCONN | Errno::DESTADDRREQ => Self::NotConnected,
            Errno::NOTDIR => Self::NotDirectory,
            Errno::NOTEMPTY => Self::NotEmpty,
            Errno::NOENT => Self::NotFound,
            Errno::PERM => Self::NotPermitted,
            Errno::SPIPE => Self::NotSeekable,
            Errno::NOTSOCK => Self::NotSocket,
            Errno::NOTSUP | Errno::NOPROTOOPT => Self::NotSupported,
            Errno::ROFS => Self::ReadOnly,
            Errno::TIMEDOUT => Self::TimedOut,
            Errno::MFILE | Errno::NFILE => Self::TooManyDescriptors,
            _ => Self::Io,
        }
    }
}
