use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::str::FromStr;

use blake3::hazmat::{self, ChainingValue, HasherExt, Mode};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Error, OrCannot, Result};

/// A longer file is hashed on all cores, in pieces of at most this length.
const PIECE: u64 = 4 << 20;

/// A BLAKE3 hash, written as 64 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub(crate) [u8; 32]);

impl Digest {
    /// The digest of some bytes.
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    /// The digest of a file's content.
    pub fn of_file(path: &Path) -> Result<Self> {
        Digest::of_file_sized(path, path.metadata().or_cannot("read", path)?.len())
    }

    pub(crate) fn of_file_sized(path: &Path, size: u64) -> Result<Self> {
        let hash = if size > PIECE {
            subtrees(path, 0..size)
                .map(|[left, right]| hazmat::merge_subtrees_root(&left, &right, Mode::Hash))
        } else {
            File::open(path).and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize()))
        };
        hash.map(Digest::from).or_cannot("read", path)
    }

    /// The hash itself.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

/// The two halves of the hash's tree over `range`.
///
/// The library's own parallel hashing maps the file, which ends the process if someone shortens it.
fn subtrees(path: &Path, range: Range<u64>) -> io::Result<[ChainingValue; 2]> {
    let subtree = |range: Range<u64>| {
        let length = range.end - range.start;
        if length > PIECE {
            return subtrees(path, range)
                .map(|[left, right]| hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash));
        }
        let (mut file, mut hasher) = (File::open(path)?, blake3::Hasher::new());
        file.seek(SeekFrom::Start(range.start))?;
        if hasher.set_input_offset(range.start).update_reader(file.take(length))?.count() < length {
            return Err(io::Error::other("it became shorter while it was read"));
        }
        Ok(hasher.finalize_non_root())
    };
    let middle = range.start + hazmat::left_subtree_len(range.end - range.start);
    let (left, right) = rayon::join(|| subtree(range.start..middle), || subtree(middle..range.end));
    Ok([left?, right?])
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Digest(hash.into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let hash = blake3::Hash::from_hex(text);
        hash.map(Digest::from).map_err(|_| Error::Refused(format!("`{text}` is not a digest")))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_hashed_in_pieces_has_the_digest_of_its_bytes() {
        let (file, piece) = (tempfile::NamedTempFile::new().unwrap(), PIECE as usize);
        let mut bytes = vec![0; 3 * piece + 1025];
        blake3::Hasher::new().finalize_xof().fill(&mut bytes);
        for length in [0, piece, piece + 1, 2 * piece, 2 * piece + 1024, bytes.len()] {
            std::fs::write(&file, &bytes[..length]).unwrap();
            assert_eq!(Digest::of_file(file.path()).unwrap(), Digest::of(&bytes[..length]), "{length}");
        }
        assert!(Digest::of_file_sized(file.path(), 5 * PIECE).is_err());
    }
}
