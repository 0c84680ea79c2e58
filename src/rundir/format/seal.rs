//! Encrypts the journal and all that is stored, under the key in `TFBELAY_KEY`.
//!
//! A sealed message is `MAGIC`, the key's ID, a random nonce, and the XChaCha20-Poly1305 ciphertext.

use chacha20poly1305::{
    XChaCha20Poly1305, XNonce,
    aead::{Aead, Generate, KeyInit, Payload},
};
use ring::hkdf;
use std::fmt;

pub const VARIABLE: &str = "TFBELAY_KEY";

/// The last byte is the version of the format.
const MAGIC: &[u8] = b"tfbseal\x01";
const ID_LENGTH: usize = 8;
const NONCE_LENGTH: usize = 24;

/// HKDF does not slow down guessing, so the secret must be random and too long to guess.
const SHORTEST_SECRET: usize = 32;

#[derive(Clone)]
pub struct Key {
    cipher: XChaCha20Poly1305,
    /// Tells a message under another key from a damaged one. It reveals nothing of the cipher's key.
    id: [u8; ID_LENGTH],
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error(
    "{VARIABLE} has fewer than {SHORTEST_SECRET} characters, which is too easy to guess. \
     Make a key with: openssl rand -hex 32"
)]
pub struct TooShort;

/// Completes the sentence "It ...".
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum OpenError {
    #[error("is encrypted under another {VARIABLE}")]
    OtherKey,
    #[error("is damaged")]
    Damaged,
}

impl Key {
    /// The key in this process's environment. An empty variable, as CI gives for an unset secret, is none.
    pub fn from_environment() -> Result<Option<Self>, TooShort> {
        match std::env::var_os(VARIABLE) {
            Some(secret) if !secret.is_empty() => Self::new(secret.as_encoded_bytes()).map(Some),
            _ => Ok(None),
        }
    }

    /// White space around the secret does not count, since secret stores differ on a last newline.
    pub fn new(secret: &[u8]) -> Result<Self, TooShort> {
        let secret = secret.trim_ascii();
        if secret.len() < SHORTEST_SECRET {
            return Err(TooShort);
        }
        let derivation = hkdf::Salt::new(hkdf::HKDF_SHA256, MAGIC).extract(secret);
        let derive = |purpose: &[u8]| {
            let mut bytes = [0; 32];
            let filled = derivation.expand(&[purpose], hkdf::HKDF_SHA256).and_then(|it| it.fill(&mut bytes));
            filled.expect("HKDF can give 32 bytes");
            bytes
        };
        let (cipher_key, mut id) = (derive(b"cipher key"), [0; ID_LENGTH]);
        id.copy_from_slice(&derive(b"key id")[..ID_LENGTH]);
        Ok(Self { cipher: XChaCha20Poly1305::new(&cipher_key.into()), id })
    }

    /// `context` says where the message belongs. It is not stored, and `open` must be given the same.
    pub fn seal(&self, context: &[u8], plain: &[u8]) -> Vec<u8> {
        let nonce = XNonce::generate();
        let ciphertext = self
            .cipher
            .encrypt(&nonce, Payload { msg: plain, aad: context })
            .expect("the cipher takes messages of up to 256 GiB");
        [MAGIC, &self.id, &nonce, &ciphertext].concat()
    }

    pub fn open(&self, context: &[u8], sealed: &[u8]) -> Result<Vec<u8>, OpenError> {
        let rest = sealed.strip_prefix(MAGIC).ok_or(OpenError::Damaged)?;
        let (id, rest) = rest.split_first_chunk::<ID_LENGTH>().ok_or(OpenError::Damaged)?;
        let (nonce, ciphertext) = rest.split_first_chunk::<NONCE_LENGTH>().ok_or(OpenError::Damaged)?;
        match self.cipher.decrypt(&XNonce::from(*nonce), Payload { msg: ciphertext, aad: context }) {
            Ok(plain) => Ok(plain),
            Err(_) if *id == self.id => Err(OpenError::Damaged),
            Err(_) => Err(OpenError::OtherKey),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Key(hidden)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_and_context_open_a_message() {
        let key = Key::new(&[b'a'; 32]).unwrap();
        let sealed = key.seal(b"here", b"a password");
        assert!(memchr::memmem::find(&sealed, b"password").is_none());
        assert_eq!(key.open(b"here", &sealed).unwrap(), b"a password");
        assert_eq!(key.open(b"there", &sealed), Err(OpenError::Damaged));
        assert_eq!(Key::new(&[b'b'; 32]).unwrap().open(b"here", &sealed), Err(OpenError::OtherKey));
    }

    #[test]
    fn damage_is_never_blamed_on_the_key() {
        let key = Key::new(&[b'a'; 32]).unwrap();
        let sealed = key.seal(b"", b"text");
        for place in 0..sealed.len() {
            let mut damaged = sealed.clone();
            damaged[place] ^= 1;
            match key.open(b"", &damaged) {
                Ok(plain) => assert_eq!(plain, b"text"),
                Err(error) => assert_eq!(error, OpenError::Damaged),
            }
            assert_eq!(key.open(b"", &sealed[..place]), Err(OpenError::Damaged));
        }
    }

    #[test]
    fn a_last_newline_is_no_part_of_the_secret_and_a_short_secret_is_refused() {
        let secret = "0123456789abcdef0123456789abcdef";
        let sealed = Key::new(secret.as_bytes()).unwrap().seal(b"", b"text");
        assert!(Key::new(format!("{secret}\r\n").as_bytes()).unwrap().open(b"", &sealed).is_ok());
        assert_eq!(Key::new(&secret.as_bytes()[1..]).unwrap_err(), TooShort);
    }
}
