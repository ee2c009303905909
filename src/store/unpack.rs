//! Finds the snapshot in a file by the file's content, whatever its name.
//!
//! From the outside in, and each optional: age, one compression, and tar. Or age and zip.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, bail};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use weezl::{BitOrder, LzwStatus, decode::Decoder};

use super::codec::{self, peek};
use super::stored::Stored;
use super::{Damaged, Identities, archive};

/// Enough to tell every format.
pub(super) const HEAD: usize = 512;
pub(super) const BUFFER: usize = 128 << 10;
/// Follows the page header that a bbolt file starts with.
const BBOLT_MAGIC: [u8; 4] = 0xED0C_DAED_u32.to_le_bytes();
/// As `zstd --long=31` needs. The window takes no more memory than the file unpacks to.
const ZSTD_WINDOW_LOG: u32 = 31;

/// Gets the snapshot, and reads it to its end.
pub(super) type Consumer<'a> = &'a mut dyn FnMut(&mut dyn Read) -> Result<()>;

/// By its first page's number too: zstd leaves the magic number as it is, at times in its very place.
pub(super) fn is_database(head: &[u8]) -> bool {
    head.starts_with(&[0; 8]) && head.get(16..20) == Some(&BBOLT_MAGIC)
}

fn is_tar(head: &[u8]) -> bool {
    head.get(257..262) == Some(b"ustar")
}

pub(super) fn unpack(
    stored: &mut Stored,
    identities: &Identities,
    consume: Consumer,
) -> Result<()> {
    let (seeking, is_encrypted) = (
        stored.for_seeking(),
        codec::is_encrypted(stored.head(HEAD)?),
    );
    let plain: Box<dyn BufRead> = match is_encrypted {
        true => Box::new(BufReader::with_capacity(
            BUFFER,
            identities.decrypt(stored)?,
        )),
        false => Box::new(stored),
    };
    let (head, plain) = peek(plain, HEAD)?;
    if let [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] = head[..] {
        let entry = match is_encrypted {
            true => archive::find_in_zip(identities.decrypt(seeking)?),
            false => archive::find_in_zip(seeking),
        };
        return entry?.read(plain, consume);
    }
    let (head, mut content) = peek(decompress(&head, plain)?, HEAD)?;
    let what = match &head[..] {
        _ if is_database(&head) => return consume(&mut content),
        _ if is_tar(&head) => return archive::read_tar(content, consume),
        [] => "it is empty",
        [b'{', ..] => "it is JSON, not an etcd snapshot; name the .db object beside it",
        [b'[', ..] => "it is JSON, not an etcd snapshot; of Gardener's objects, name a Full",
        [b'<', ..] => "it is HTML or XML, not an etcd snapshot; name the file itself",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "it is an xz file; unpack it first",
        [b'B', b'Z', b'h', ..] => "it is a bzip2 file; unpack it first",
        [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..] => "it is compressed twice; unpack it first",
        _ if codec::is_encoded(&head) => "it is packed twice; unpack it first",
        _ if head.starts_with(b"-----BEGIN AGE") => {
            "it is armored age text; encrypt it without --armor"
        }
        _ => "it is not an etcd snapshot",
    };
    bail!(Damaged(what.into()))
}

fn decompress<'a>(head: &[u8], input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match *head {
        _ if is_database(head) || is_tar(head) => Box::new(input),
        // pzstd starts with a frame to skip.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(input)?;
            decoder.window_log_max(ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        }
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(input)),
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => Box::new(ZlibDecoder::new(input)),
        // It has no magic number.
        _ if peek(Lzw::new(head), 20).is_ok_and(|it| is_database(&it.0)) => {
            Box::new(Lzw::new(input))
        }
        _ => Box::new(input),
    })
}

/// Go's raw LZW, which Gardener names `.Z`.
struct Lzw<R> {
    input: R,
    decoder: Decoder,
}

impl<R> Lzw<R> {
    fn new(input: R) -> Self {
        let decoder = Decoder::new(BitOrder::Lsb, 8);
        Self { input, decoder }
    }
}

impl<R: BufRead> Read for Lzw<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while !into.is_empty() && !self.decoder.has_ended() {
            let step = self.decoder.decode_bytes(self.input.fill_buf()?, into);
            self.input.consume(step.consumed_in);
            match step.status.map_err(io::Error::other)? {
                _ if step.consumed_out > 0 => return Ok(step.consumed_out),
                LzwStatus::Done => break,
                LzwStatus::NoProgress if step.consumed_in == 0 => {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                _ => {}
            }
        }
        Ok(0)
    }
}
