//! One node's keys: MACs with each peer, and signatures.

use aegis::aegis128x2::Aegis128X2Mac;
use constant_time_eq::constant_time_eq_n;
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};

use crate::{Digest, Group, NodeId, ReplicaId, Route, Seal};

/// The bytes of the MAC that ends a frame.
pub const FRAME_TAG_BYTES: usize = 16;
/// The bytes of a client's tag for one replica. Short, so that 128 of them fit a small frame; a
/// forger has one chance in 2^64 for each bundle that it sends.
pub const CLIENT_TAG_BYTES: usize = 8;

/// An Ed25519 signature.
pub type Signature = [u8; 64];

type Mac = Aegis128X2Mac<FRAME_TAG_BYTES>;

/// What every key of a cluster is derived from. It must be random, and no node keeps it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret(pub [u8; 32]);

#[derive(Clone, Copy)]
enum Purpose {
    Frame,
    ClientTag,
    Signing,
}

impl Secret {
    fn key(&self, group: &Group, purpose: Purpose, from: NodeId, to: NodeId) -> [u8; 32] {
        let words = [purpose as u16, group.number, from.0, to.0].map(u16::to_be_bytes);
        blake3::keyed_hash(&self.0, words.as_flattened()).into()
    }

    fn mac(&self, group: &Group, purpose: Purpose, from: NodeId, to: NodeId) -> Mac {
        let key = self.key(group, purpose, from, to);
        Mac::new(key.first_chunk().expect("a MAC key is shorter than a hash"))
    }
}

/// The keys that one node needs, and no others.
pub struct Keys {
    peers: Vec<Option<Box<Peer>>>,
    signing: Option<SigningKey>,
    verifying: Vec<VerifyingKey>,
}

/// Each direction has its own key, so a frame cannot be reflected to its sender.
struct Peer {
    outgoing: Mac,
    incoming: Mac,
    client_tag: Option<Mac>,
}

impl Keys {
    /// The keys of `me`. With `signatures`, a replica also gets those for signing and verifying.
    pub fn derive(secret: &Secret, group: &Group, me: NodeId, signatures: bool) -> Self {
        let talks_to = |peer: NodeId| match group.links.route {
            _ if !group.links.mac || !group.has(peer) => false,
            Route::Sequenced => (me == NodeId::SWITCH) != (peer == NodeId::SWITCH),
            _ => me.replica().is_some() || me.client().is_some() && peer.replica().is_some(),
        };
        let peer = |peer: NodeId| {
            let tag = || secret.mac(group, Purpose::ClientTag, me.max(peer), me.min(peer));
            Box::new(Peer {
                outgoing: secret.mac(group, Purpose::Frame, me, peer),
                incoming: secret.mac(group, Purpose::Frame, peer, me),
                client_tag: (group.seal == Seal::Tags).then(tag),
            })
        };
        let ids = (0..group.node_table_len()).map(|index| NodeId(index as u16));
        let mut peers: Vec<_> = ids.map(|id| talks_to(id).then(|| peer(id))).collect();
        peers.truncate(peers.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        peers.shrink_to_fit();

        let signs = signatures && me.replica().is_some();
        let signing = |id| SigningKey::from_bytes(&secret.key(group, Purpose::Signing, id, id));
        let signers = group.replicas().filter(|_| signs);
        Self {
            peers,
            signing: signs.then(|| signing(me)),
            verifying: signers.map(|replica| signing(replica.into()).verifying_key()).collect(),
        }
    }

    /// The tag on a bundle's digest that this client and the replica `peer` share, or this replica
    /// and the client `peer`.
    pub fn client_tag(&mut self, peer: NodeId, digest: &Digest) -> Option<[u8; CLIENT_TAG_BYTES]> {
        let mac = self.peer(peer)?.client_tag.as_mut()?;
        tag(mac, &digest.0).first_chunk().copied()
    }

    /// Whether `claimed` is that client's tag on the digest.
    pub fn check_client_tag(
        &mut self,
        client: NodeId,
        digest: &Digest,
        claimed: &[u8; CLIENT_TAG_BYTES],
    ) -> bool {
        self.client_tag(client, digest).is_some_and(|tag| constant_time_eq_n(&tag, claimed))
    }

    /// Signs a message.
    ///
    /// # Panics
    /// If these keys were derived without signatures.
    pub fn sign(&self, message: &[u8]) -> Signature {
        self.signing.as_ref().expect("the protocol declares that it signs").sign(message).to_bytes()
    }

    /// Whether the replica signed the message. The rule is strict, so all replicas judge alike.
    pub fn verify(&self, signer: ReplicaId, message: &[u8], signature: &Signature) -> bool {
        let key = self.verifying.get(signer.index());
        key.is_some_and(|key| key.verify_strict(message, &signature.into()).is_ok())
    }

    #[inline(never)]
    pub(crate) fn frame_tag(&mut self, to: NodeId, frame: &[u8]) -> Option<[u8; FRAME_TAG_BYTES]> {
        Some(tag(&mut self.peer(to)?.outgoing, frame))
    }

    #[inline]
    pub(crate) fn check_frame(
        &mut self,
        from: NodeId,
        frame: &[u8],
        claimed: &[u8; FRAME_TAG_BYTES],
    ) -> bool {
        let peer = self.peer(from);
        peer.is_some_and(|peer| constant_time_eq_n(&tag(&mut peer.incoming, frame), claimed))
    }

    fn peer(&mut self, id: NodeId) -> Option<&mut Peer> {
        self.peers.get_mut(id.index())?.as_deref_mut()
    }
}

#[inline]
fn tag(mac: &mut Mac, bytes: &[u8]) -> [u8; FRAME_TAG_BYTES] {
    mac.update(bytes);
    mac.finalize_and_reset()
}
