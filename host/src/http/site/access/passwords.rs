//! Checks passwords against the hashes that `htpasswd` writes.
//!
//! Hashing takes up to a quarter of a second and cannot yield, so it runs on neither an HTTP thread nor a PHP thread. A
//! site hashes one password at a time, when its CPU share gives it a turn, and is charged for the time.

use crate::tenant::Tenant;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hyper::StatusCode;
use md5::Md5;
use parking_lot::Mutex;
use sha_crypt::{Sha256Params, Sha512Params, sha256_crypt_b64, sha512_crypt_b64};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

/// `htpasswd` takes no longer one, and some hashes take time in proportion to the length.
const MAX_PASSWORD_BYTES: usize = 255;

/// Twice the longest hash that `htpasswd` writes.
const MAX_HASH_BYTES: usize = 256;

/// Each of these takes about a quarter of a second. `htpasswd` uses 5 and 5,000, and PHP's bcrypt 12.
const MAX_BCRYPT_COST: u32 = 12;
const MAX_ROUNDS: usize = 200_000;

/// How many correct passwords are remembered. A browser sends its own with every request.
const MAX_VERIFIED: usize = 256;

/// A password, and the hash that it should match.
pub struct Attempt {
    hash: String,
    password: Vec<u8>,
    /// Stands for both, so that no password is kept.
    digest: [u8; 32],
}

impl Attempt {
    pub fn new(hash: &[u8], password: &[u8]) -> Self {
        // A request holds these while it waits for its turn. What is too long still fails to match when it is cut.
        let hash = &hash[..hash.len().min(MAX_HASH_BYTES)];
        let password = &password[..password.len().min(MAX_PASSWORD_BYTES + 1)];
        let digest = Sha256::new().chain_update(Sha256::digest(hash)).chain_update(password).finalize().into();
        Self { hash: String::from_utf8_lossy(hash).into_owned(), password: password.to_vec(), digest }
    }

    fn is_correct(&self) -> bool {
        let password = &self.password[..];
        let (expected, actual) = match Hash::parse(&self.hash) {
            _ if password.len() > MAX_PASSWORD_BYTES => return false,
            Err(_) => return false,
            Ok(Hash::Bcrypt) => return bcrypt::verify(password, &self.hash).unwrap_or(false),
            Ok(Hash::Sha1 { digest }) => (digest, Some(STANDARD.encode(Sha1::digest(password)))),
            Ok(Hash::Md5 { prefix, salt, digest }) => (digest, Some(md5_crypt(password, prefix, salt.as_bytes()))),
            Ok(Hash::Sha2 { is_512, rounds, salt, digest }) => {
                let salt = salt.as_bytes();
                let actual = match is_512 {
                    true => Sha512Params::new(rounds).and_then(|rounds| sha512_crypt_b64(password, salt, &rounds)),
                    false => Sha256Params::new(rounds).and_then(|rounds| sha256_crypt_b64(password, salt, &rounds)),
                };
                (digest, actual.ok())
            }
        };
        actual.is_some_and(|actual| actual.as_bytes().ct_eq(expected.as_bytes()).into())
    }
}

enum Hash<'a> {
    Bcrypt,
    Sha1 { digest: &'a str },
    Md5 { prefix: &'static str, salt: &'a str, digest: &'a str },
    Sha2 { is_512: bool, rounds: usize, salt: &'a str, digest: &'a str },
}

impl<'a> Hash<'a> {
    fn parse(text: &'a str) -> Result<Self, &'static str> {
        const TOO_SLOW: &str = "the hash takes too long: make one with `htpasswd -B`, at a cost of at most 12";
        if let Some(digest) = text.strip_prefix("{SHA}") {
            return Ok(Self::Sha1 { digest });
        }
        let (kind, rounds, salt, digest) = match text.splitn(6, '$').collect::<Vec<_>>()[..] {
            ["", "2a" | "2b" | "2y", cost, _] => {
                return cost
                    .parse()
                    .is_ok_and(|cost: u32| cost <= MAX_BCRYPT_COST)
                    .then_some(Self::Bcrypt)
                    .ok_or(TOO_SLOW);
            }
            ["", kind, salt, digest] => (kind, Some(5000), salt, digest),
            ["", kind, rounds, salt, digest] => {
                (kind, rounds.strip_prefix("rounds=").and_then(|rounds| rounds.parse().ok()), salt, digest)
            }
            _ => ("", None, "", ""),
        };
        match (kind, rounds) {
            ("apr1", _) if salt.len() <= 8 => Ok(Self::Md5 { prefix: "$apr1$", salt, digest }),
            ("1", _) if salt.len() <= 8 => Ok(Self::Md5 { prefix: "$1$", salt, digest }),
            ("5" | "6", Some(rounds @ ..=MAX_ROUNDS)) => Ok(Self::Sha2 { is_512: kind == "6", rounds, salt, digest }),
            ("5" | "6", Some(_)) => Err(TOO_SLOW),
            _ => Err("this kind of hash is not supported: make one with `htpasswd -B`"),
        }
    }
}

/// Fails with the reason if no password can match a hash.
pub fn check_hash(hash: &[u8]) -> Result<(), &'static str> {
    Hash::parse(&String::from_utf8_lossy(hash)).map(drop)
}

/// The MD5 scheme of FreeBSD's `crypt`. Apache's differs only in its prefix, which no well-kept crate lets one choose.
fn md5_crypt(password: &[u8], prefix: &str, salt: &[u8]) -> String {
    let mixed = Md5::digest([password, salt, password].concat());
    let mut start = [password, prefix.as_bytes(), salt].concat();
    start.extend(mixed.iter().cycle().take(password.len()));
    let length_bits = std::iter::successors(Some(password.len()), |rest| Some(rest >> 1)).take_while(|rest| *rest > 0);
    start.extend(length_bits.map(|rest| if rest & 1 == 1 { 0 } else { password[0] }));
    let mut digest = Md5::digest(start);
    for round in 0..1000 {
        let (first, last) = if round % 2 == 1 { (password, &digest[..]) } else { (&digest[..], password) };
        let unless_multiple = |divisor, text| if round % divisor == 0 { &[][..] } else { text };
        digest = Md5::digest([first, unless_multiple(3, salt), unless_multiple(7, password), last].concat());
    }
    let groups: [&[usize]; 6] = [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];
    let letters = |group: &[usize]| {
        let bits = group.iter().fold(0, |bits, index| bits << 8 | usize::from(digest[*index]));
        (0..=group.len()).map(move |place| {
            char::from(b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"[bits >> (6 * place) & 63])
        })
    };
    groups.into_iter().flat_map(letters).collect()
}

/// The name and the password in an `Authorization` header. They are bytes, since older browsers send Latin-1.
pub fn credentials(header: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let (scheme, encoded) = str::from_utf8(header).ok()?.split_once(' ')?;
    let mut name = STANDARD_NO_PAD.decode(encoded.trim().trim_end_matches('=')).ok()?;
    let password = name.split_off(name.iter().position(|byte| *byte == b':')?).split_off(1);
    scheme.eq_ignore_ascii_case("basic").then_some((name, password))
}

/// One site's checks of passwords.
pub struct Passwords {
    /// The digests of the latest correct attempts.
    verified: Mutex<VecDeque<[u8; 32]>>,
    turn: Arc<Semaphore>,
}

impl Passwords {
    pub fn new() -> Self {
        Self { verified: Mutex::default(), turn: Semaphore::new(1).into() }
    }

    pub fn is_verified(&self, attempt: &Attempt) -> bool {
        self.verified.lock().contains(&attempt.digest)
    }

    /// Whether the password is correct. While it waits, it counts as one of the tenant's requests.
    pub async fn verify(&self, tenant: &Tenant, attempt: Attempt) -> Result<bool, StatusCode> {
        const FAILED: StatusCode = StatusCode::INTERNAL_SERVER_ERROR;
        if self.is_verified(&attempt) {
            return Ok(true);
        }
        let _admission = tenant.admit()?;
        let turn = self.turn.clone().acquire_owned().await.map_err(|_| FAILED)?;
        // A browser asks for all the parts of a page at once.
        if self.is_verified(&attempt) {
            return Ok(true);
        }
        let queue = tenant.run_queue().clone();
        queue.spawn(async {}).fallible().await.ok_or(FAILED)?;
        // The turn goes with the work, which continues even if the client leaves.
        let hashing = tokio::task::spawn_blocking(move || {
            let start = Instant::now();
            let digest = attempt.is_correct().then_some(attempt.digest);
            queue.charge(start);
            (digest, turn)
        });
        let (Some(digest), _turn) = hashing.await.map_err(|_| FAILED)? else { return Ok(false) };
        let verified = &mut *self.verified.lock();
        verified.truncate(MAX_VERIFIED - 1);
        verified.push_front(digest);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn no_malformed_hash_matches_a_password() {
        let hashes = "(\\{SHA\\}|\\$(2y|apr1|1|5|6|x)\\$)?(rounds=[0-9]{1,3}\\$|0[0-4]\\$)?[aé./]{0,20}\\$?[a=]{0,3}";
        property::check((hashes, "[aé]{0,3}"), |(hash, password)| {
            // A well-formed SHA-2 hash is slow to check, and the tests against Apache cover it.
            prop_assume!(!matches!(Hash::parse(&hash), Ok(Hash::Sha2 { rounds: 5000, .. })));
            prop_assert!(!Attempt::new(hash.as_bytes(), password.as_bytes()).is_correct());
            Ok(())
        });
    }

    #[test]
    fn an_attempt_stays_small_and_a_long_password_does_not_pass_for_its_start() {
        let long = vec![b'a'; 1 << 20];
        let attempt = Attempt::new(&long, &long);
        assert!(attempt.hash.len() + attempt.password.len() < 1024);
        let start = &long[..MAX_PASSWORD_BYTES];
        let hash = format!("{{SHA}}{}", STANDARD.encode(Sha1::digest(start)));
        let [right, wrong] = [start, &long].map(|password| Attempt::new(hash.as_bytes(), password));
        assert!(right.is_correct() && !wrong.is_correct() && right.digest != wrong.digest);
    }

    #[test]
    fn a_hash_that_would_take_too_long_is_refused() {
        for hash in ["$2y$13$salt", "$2y$99999999999$salt", "$6$rounds=999999999$salt$digest"] {
            assert!(check_hash(hash.as_bytes()).is_err_and(|why| why.contains("too long")), "{hash}");
        }
    }
}
