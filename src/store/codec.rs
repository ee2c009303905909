//! zstd inside age, both as streams that the stock commands open.

use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::path::Path;

use age::DecryptError;
use anyhow::{Context, Result, anyhow, bail, ensure};
use zstd::zstd_safe::CParameter;

use super::{Damaged, MIB};
use crate::agent_api::{Codecs, Compression};

const AGE_MAGIC: &[u8] = b"age-encryption.org/";
const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
/// The `zstd` command's default.
const ZSTD_LEVEL: i32 = 3;
const ZSTD_WORKERS: usize = 2;

/// Compresses and encrypts as a [`Codecs`] asks.
pub struct Encoder {
    compression: Compression,
    recipients: Vec<Box<dyn age::Recipient + Send + Sync>>,
}

impl Encoder {
    /// Fails on a recipient that is not an age public key.
    pub fn new(codecs: &Codecs) -> Result<Self> {
        let recipients = codecs
            .recipients
            .iter()
            .enumerate()
            .map(|(index, text)| parse_recipient(text, index + 1));
        let encoder = Self {
            compression: codecs.compression,
            recipients: recipients.collect::<Result<_>>()?,
        };
        encoder.encryptor()?;
        Ok(encoder)
    }

    /// `.zst`, `.age`, both or neither.
    pub fn suffix(&self) -> &'static str {
        match (self.compression, self.recipients.is_empty()) {
            (Compression::None, true) => "",
            (Compression::Zstd, true) => ".zst",
            (Compression::None, false) => ".age",
            (Compression::Zstd, false) => ".zst.age",
        }
    }

    /// Encodes into `output` whatever `produce` writes. If that fails, the stream gets no ending.
    pub fn encode<T>(
        &self,
        output: &mut dyn Write,
        produce: impl FnOnce(&mut dyn Write) -> Result<T>,
    ) -> Result<T> {
        let Some(encryptor) = self.encryptor()? else {
            return self.compress(output, produce);
        };
        let mut encrypted = encryptor.wrap_output(output)?;
        let produced = self.compress(&mut encrypted, produce)?;
        encrypted.finish()?;
        Ok(produced)
    }

    fn compress<T>(
        &self,
        output: &mut dyn Write,
        produce: impl FnOnce(&mut dyn Write) -> Result<T>,
    ) -> Result<T> {
        if self.compression == Compression::None {
            return produce(output);
        }
        let mut compressed = zstd::Encoder::new(output, ZSTD_LEVEL)?;
        // The default of 8 MiB a job would take more memory than all the rest.
        compressed.multithread(
            std::thread::available_parallelism()
                .map_or(1, usize::from)
                .min(ZSTD_WORKERS) as u32,
        )?;
        compressed.set_parameter(CParameter::JobSize(2 * MIB as u32))?;
        let produced = produce(&mut compressed)?;
        compressed.finish()?;
        Ok(produced)
    }

    fn encryptor(&self) -> Result<Option<age::Encryptor>> {
        if self.recipients.is_empty() {
            return Ok(None);
        }
        let recipients = self
            .recipients
            .iter()
            .map(|recipient| &**recipient as &dyn age::Recipient);
        age::Encryptor::with_recipients(recipients)
            .map(Some)
            .map_err(|error| anyhow!("cannot encrypt to these recipients: {error}"))
    }
}

/// Never quotes the text, which may be a secret key pasted in the wrong place.
fn parse_recipient(text: &str, number: usize) -> Result<Box<dyn age::Recipient + Send + Sync>> {
    #[expect(deprecated, reason = "it is what age-keygen makes by default")]
    if let Ok(recipient) = text.parse::<age::x25519::Recipient>() {
        return Ok(Box::new(recipient));
    }
    if let Ok(recipient) = text.parse::<age::pq::Recipient>() {
        return Ok(Box::new(recipient));
    }
    ensure!(
        !text.starts_with("AGE-SECRET-KEY"),
        "recipient {number} is a secret key; give its public key, which `age-keygen -y` prints"
    );
    bail!("recipient {number} is not an age public key (age1...); check that it was copied whole")
}

/// The secret keys that a restore may use.
#[derive(Clone, Default)]
pub struct Identities(std::sync::Arc<Vec<Box<dyn age::Identity + Send + Sync>>>);

impl Identities {
    /// Reads a file such as `age-keygen` writes. Without a path there are none.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self::default());
        };
        let load = || {
            let mut text = String::new();
            std::fs::File::open(path)?
                .take(MIB as u64)
                .read_to_string(&mut text)?;
            Self::parse(&text)
        };
        load().with_context(|| format!("read the age identity {}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let lines: Vec<_> = text
            .trim_start_matches('\u{feff}')
            .split('\n')
            .flat_map(|line| line.trim().split('\r'))
            .collect();
        ensure!(
            !lines.iter().any(|line| line.starts_with("age1")),
            "it holds a public key; a restore needs the line that starts with AGE-SECRET-KEY-"
        );
        let identities =
            age::IdentityFile::from_buffer(lines.join("\n").as_bytes())?.into_identities()?;
        ensure!(!identities.is_empty(), "it holds no key");
        Ok(Self(identities.into()))
    }

    /// The content of `input`, decrypted and decompressed as its first bytes ask. A wrong identity
    /// fails here, before anything is read from the result.
    pub fn decode<'a>(&self, input: impl BufRead + Send + 'a) -> Result<Box<dyn Read + Send + 'a>> {
        let (head, input) = peek(input, AGE_MAGIC.len())?;
        let (head, input): (_, Box<dyn Read + Send + 'a>) = if is_encrypted(&head) {
            let (head, decrypted) = peek(self.decrypt(input)?, ZSTD_MAGIC.len())?;
            (head, Box::new(decrypted))
        } else {
            (head, Box::new(input))
        };
        if !head.starts_with(ZSTD_MAGIC) {
            return Ok(input);
        }
        Ok(Box::new(zstd::Decoder::with_buffer(
            BufReader::with_capacity(128 << 10, input),
        )?))
    }

    pub(super) fn decrypt<R: BufRead>(&self, input: R) -> Result<age::stream::StreamReader<R>> {
        ensure!(
            !self.0.is_empty(),
            "it is encrypted; give the age identity (identitySecretRef, RESTORE_AGE_IDENTITY_PATH)"
        );
        let identities = self
            .0
            .iter()
            .map(|identity| &**identity as &dyn age::Identity);
        match age::Decryptor::new_buffered(input)
            .and_then(|decryptor| decryptor.decrypt(identities))
        {
            Ok(decrypted) => Ok(decrypted),
            Err(DecryptError::NoMatchingKeys) => {
                bail!("wrong age identity: it was encrypted to other keys")
            }
            Err(DecryptError::Io(error)) => Err(error.into()),
            Err(error) => Err(Damaged(format!("its age header is broken: {error}")).into()),
        }
    }
}

pub(super) fn is_encrypted(head: &[u8]) -> bool {
    head.starts_with(AGE_MAGIC)
}

pub(super) fn is_encoded(head: &[u8]) -> bool {
    is_encrypted(head) || head.starts_with(ZSTD_MAGIC)
}

type Peeked<R> = (Vec<u8>, io::Chain<Cursor<Vec<u8>>, R>);

/// The first bytes, and a reader that starts with them again.
pub(super) fn peek<R: Read>(mut input: R, length: usize) -> io::Result<Peeked<R>> {
    let mut head = Vec::new();
    input.by_ref().take(length as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(input)))
}
