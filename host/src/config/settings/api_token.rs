//! The token that opens the API.

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// Attempts are not limited, so a token must be too long to guess.
const MIN_LENGTH: usize = 16;

/// Only a digest is kept, so the time that a comparison takes tells nothing, not even the token's length.
#[derive(Clone)]
pub struct ApiToken([u8; 32]);

impl ApiToken {
    pub fn new(text: &[u8]) -> Result<Self> {
        let text = text.trim_ascii();
        ensure!(
            text.len() >= MIN_LENGTH && text.iter().all(u8::is_ascii_graphic),
            "write {MIN_LENGTH} or more ASCII characters with no spaces, as `openssl rand -hex 32` does"
        );
        Ok(Self(Sha256::digest(text).into()))
    }

    pub fn matches(&self, given: &[u8]) -> bool {
        Sha256::digest(given)[..].ct_eq(&self.0).into()
    }
}
