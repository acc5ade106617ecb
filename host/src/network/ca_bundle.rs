//! The system's CA certificates, which the server's own connections and its tenants both use.

use std::path::PathBuf;
use std::sync::LazyLock;

/// The path of the system's CA bundle, with symbolic links resolved.
pub static CA_BUNDLE: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| openssl_probe::probe().cert_file?.canonicalize().ok());
