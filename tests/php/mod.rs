//! PHP behaves as it does natively: the SAPI, extensions, integers, mail and subprocesses.

mod defaults;
mod extensions;
mod fpm_compatibility;
mod glibc;
mod images;
mod integers;
mod interpreter;
mod libraries;
mod mail;
mod native;
mod posix;
mod sapi;
mod subprocesses;
mod translations;
