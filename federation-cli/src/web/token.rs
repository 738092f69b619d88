//! The secret that opens the dashboard.

use std::str::FromStr;

use anyhow::{Result, anyhow, ensure};
use ring::{hmac, rand};

const SHORTEST_SAFE_TOKEN: usize = 16;

/// The secret that opens the dashboard. Only a key that is made from it is kept.
pub struct Token {
    pub(super) key: hmac::Key,
    length: usize,
}

impl FromStr for Token {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        ensure!(
            !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() || c == ' '),
            "a token has only printable ASCII characters, since it is sent in a header"
        );
        Ok(Self { key: hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes()), length: text.len() })
    }
}

impl Token {
    /// A random token, and its text.
    pub fn fresh() -> Result<(Self, String)> {
        let random = rand::generate::<[u8; 24]>(&rand::SystemRandom::new());
        let bytes = random.map_err(|_| anyhow!("the system gave no random bytes"))?.expose();
        let text: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok((text.parse()?, text))
    }

    pub fn is_short(&self) -> bool {
        self.length < SHORTEST_SAFE_TOKEN
    }

    /// Takes the same time wherever `guess` differs.
    pub(super) fn matches(&self, guess: &str) -> bool {
        let proof = |guess: Self| hmac::sign(&guess.key, b"token");
        guess.parse().is_ok_and(|it| hmac::verify(&self.key, b"token", proof(it).as_ref()).is_ok())
    }
}
