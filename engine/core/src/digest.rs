//! Digests of bundles, defined so that many can be computed side by side.
//!
//! A bundle that gets a digest is a whole number of 64-byte blocks. With BLAKE3 it is cut into
//! leaves of 512 bytes, each hashed under the leaf key. One leaf is its own digest. Otherwise the
//! leaves' hashes are joined, padded with zeros to a whole block, and hashed under the root key.
//! All leaves of one length, from any number of bundles, then fill the CPU's vector lanes together.

use std::fmt;
use std::str::FromStr;

use arrayvec::ArrayVec;
use blake3::IncrementCounter;
use blake3::platform::{Platform, words_from_le_bytes_32};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::MTU_RANGE;

/// A bundle that gets a digest is padded to a multiple of this many bytes.
pub const DIGEST_BLOCK: usize = 64;

const HASH_BYTES: usize = 32;
const LEAF_BYTES: usize = 512;
const LANES: usize = 16;
const MOST_BLOCKS: usize = 9;
const _: () =
    assert!(MTU_RANGE.end().div_ceil(LEAF_BYTES) * HASH_BYTES <= MOST_BLOCKS * DIGEST_BLOCK);

const LEAF_KEY: &[u8; 32] = b"chelate 1 bundle digest: leaf...";
const ROOT_KEY: &[u8; 32] = b"chelate 1 bundle digest: root...";

// Flags of the compression function, from table 3 of the BLAKE3 specification.
const CHUNK_START: u8 = 1;
const CHUNK_END: u8 = 2;
const ROOT: u8 = 8;
const KEYED_HASH: u8 = 16;

/// A 256-bit hash.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; HASH_BYTES]);

impl Digest {
    /// The BLAKE3 hash of any bytes. Histories and snapshots use it.
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from(self.0).to_hex()[..8])
    }
}

/// The hash of a bundle's digest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HashKind {
    /// The tree of BLAKE3 hashes.
    #[default]
    Blake3,
    /// SHA-256 of the padded bundle.
    Sha256,
}

impl FromStr for HashKind {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "blake3" => Ok(Self::Blake3),
            "sha256" => Ok(Self::Sha256),
            _ => Err("use blake3 or sha256"),
        }
    }
}

/// Computes bundles' digests, and keeps its working memory between calls.
pub struct Digester {
    kind: HashKind,
    platform: Platform,
    /// The leaves' hashes. Each bundle's start on a block.
    leaves: Vec<Digest>,
    joined: Vec<u8>,
    digests: Vec<Digest>,
}

impl Digester {
    /// A digester that uses the widest vectors of this CPU.
    pub fn new(kind: HashKind) -> Self {
        let platform = Platform::detect();
        Self { kind, platform, leaves: Vec::new(), joined: Vec::new(), digests: Vec::new() }
    }

    /// The digest of each bundle, in order.
    ///
    /// # Panics
    /// If a bundle is empty, larger than any frame, or not a whole number of blocks.
    pub fn digests<'a>(&mut self, bundles: impl Iterator<Item = &'a [u8]> + Clone) -> &[Digest] {
        self.digests.clear();
        match self.kind {
            HashKind::Blake3 => self.trees(bundles),
            HashKind::Sha256 => {
                self.digests.extend(bundles.map(|bundle| Digest(Sha256::digest(bundle).into())));
            }
        }
        &self.digests
    }

    fn trees<'a>(&mut self, bundles: impl Iterator<Item = &'a [u8]> + Clone) {
        let width = |bundle: &[u8]| bundle.len().div_ceil(LEAF_BYTES).next_multiple_of(2);

        self.leaves.clear();
        let mut lanes = Lanes::new(self.platform, LEAF_KEY);
        for bundle in bundles.clone() {
            let first = self.leaves.len();
            self.leaves.resize(first + width(bundle), Digest::default());
            for (place, leaf) in (first..).zip(bundle.chunks(LEAF_BYTES)) {
                lanes.add(leaf, place, &mut self.leaves);
            }
        }
        lanes.finish(&mut self.leaves);

        self.joined.clear();
        self.joined.extend(self.leaves.iter().flat_map(|leaf| leaf.0));
        let mut lanes = Lanes::new(self.platform, ROOT_KEY);
        let mut first = 0;
        for (place, bundle) in bundles.enumerate() {
            self.digests.push(self.leaves[first]);
            let end = first + width(bundle);
            if bundle.len() > LEAF_BYTES {
                let root = &self.joined[first * HASH_BYTES..end * HASH_BYTES];
                lanes.add(root, place, &mut self.digests);
            }
            first = end;
        }
        lanes.finish(&mut self.digests);
    }
}

/// Inputs that wait for others of their length, each with the place for its hash.
struct Lanes<'a> {
    platform: Platform,
    key: &'static [u8; 32],
    by_blocks: [ArrayVec<(&'a [u8], usize), LANES>; MOST_BLOCKS],
}

impl<'a> Lanes<'a> {
    #[inline]
    fn new(platform: Platform, key: &'static [u8; 32]) -> Self {
        let by_blocks = [const { ArrayVec::new_const() }; MOST_BLOCKS];
        Self { platform, key, by_blocks }
    }

    #[inline]
    fn add(&mut self, input: &'a [u8], place: usize, out: &mut [Digest]) {
        let class = input.len() / DIGEST_BLOCK - 1;
        self.by_blocks[class].push((input, place));
        if self.by_blocks[class].is_full() {
            self.run(class, out);
        }
    }

    fn finish(&mut self, out: &mut [Digest]) {
        for class in 0..MOST_BLOCKS {
            match self.by_blocks[class][..] {
                [] => {}
                // The ordinary path is the quicker for one input.
                [(input, place)] => out[place] = blake3::keyed_hash(self.key, input).into(),
                _ => self.run(class, out),
            }
        }
    }

    fn run(&mut self, class: usize, out: &mut [Digest]) {
        let hash = [
            Self::hash::<64>,
            Self::hash::<128>,
            Self::hash::<192>,
            Self::hash::<256>,
            Self::hash::<320>,
            Self::hash::<384>,
            Self::hash::<448>,
            Self::hash::<512>,
            Self::hash::<576>,
        ][class];
        hash(self, &self.by_blocks[class], out);
        self.by_blocks[class].clear();
    }

    fn hash<const N: usize>(&self, waiting: &[(&'a [u8], usize)], out: &mut [Digest]) {
        // The library makes one pass for each bit of the count, and a pass costs much the same at
        // any width. So repeat the last input up to a power of two.
        let inputs: ArrayVec<&[u8; N], LANES> = (0..waiting.len().next_power_of_two())
            .map(|lane| waiting[lane.min(waiting.len() - 1)].0.try_into().expect("whole blocks"))
            .collect();
        let mut hashes = [[0; HASH_BYTES]; LANES];
        self.platform.hash_many(
            &inputs,
            &words_from_le_bytes_32(self.key),
            0,
            IncrementCounter::No,
            KEYED_HASH,
            CHUNK_START,
            CHUNK_END | ROOT,
            hashes.as_flattened_mut(),
        );
        for (&(_, place), hash) in waiting.iter().zip(hashes) {
            out[place] = Digest(hash);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The definition, through the library's stable interface.
    fn plainly(bundle: &[u8]) -> Digest {
        if bundle.len() <= LEAF_BYTES {
            return blake3::keyed_hash(LEAF_KEY, bundle).into();
        }
        let leaf_hash = |leaf| *blake3::keyed_hash(LEAF_KEY, leaf).as_bytes();
        let mut joined: Vec<u8> = bundle.chunks(LEAF_BYTES).flat_map(leaf_hash).collect();
        joined.resize(joined.len().next_multiple_of(DIGEST_BLOCK), 0);
        blake3::keyed_hash(ROOT_KEY, &joined).into()
    }

    #[test]
    fn side_by_side_equals_the_definition_for_every_length_and_company() {
        let bytes: Vec<u8> = (0..20_000u32).map(|i| (i * 31 + i / 251) as u8).collect();
        let bundles: Vec<&[u8]> = (1..=MTU_RANGE.end() / DIGEST_BLOCK)
            .flat_map(|blocks| [&bytes[blocks..][..blocks * DIGEST_BLOCK], &bytes[blocks..][..192]])
            .collect();
        let expected: Vec<Digest> = bundles.iter().map(|bundle| plainly(bundle)).collect();
        for platform in [Platform::detect(), Platform::portable()] {
            let mut digester = Digester { platform, ..Digester::new(HashKind::Blake3) };
            for company in [1, 2, 3, 7, 16, 33, bundles.len()] {
                for (some, expected) in bundles.chunks(company).zip(expected.chunks(company)) {
                    assert_eq!(digester.digests(some.iter().copied()), expected);
                }
            }
        }
    }

    #[test]
    fn sha256_is_the_plain_hash() {
        let mut digester = Digester::new(HashKind::Sha256);
        let digest = digester.digests([&[0u8; 64][..]].into_iter())[0];
        assert_eq!(format!("{digest:?}"), "f5a5fd42");
    }
}
