//! Every decoder gives back what was encoded, and takes any other bytes without a panic.

use chelate_core::wire::messages::{self, Message};
use chelate_core::wire::{
    Bundle, BundleHead, ENTRY_PREFIX_BYTES, Entry, Flags, Frame, HEADER_BYTES, Header, Kind,
    ReplyBody, entries, numbers, take,
};
use chelate_core::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use zerocopy::IntoBytes;

fn group(seal: Seal, mac: bool) -> Group {
    Group {
        cluster: 9,
        number: 2,
        epoch: Epoch(3),
        quorums: Quorums { faults: Faults::Byzantine, n: 4, f: 1 },
        clients: 3,
        mtu: 1500,
        batch: 400,
        bundle: 400,
        hash: HashKind::Blake3,
        seal,
        links: Links { route: Route::Direct, mac },
        limits: Limits::default(),
    }
}

/// Half of the bytes are zero, so that lengths are often small enough to be believed.
fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![Just(0), any::<u8>()], 0..most)
}

fn header() -> impl Strategy<Value = Header> {
    any::<(u8, [u16; 4], u32, [u64; 3], [u8; 32])>().prop_map(
        |(kind, [flags, from, to, requests], view, [slot, mark, time], digest)| Header {
            kind: Kind(kind),
            flags: Flags(flags),
            from: NodeId(from),
            to: NodeId(to),
            requests,
            view: View(view),
            slot: Slot(slot),
            mark: Slot(mark),
            time: Time(time),
            digest: Digest(digest),
        },
    )
}

fn frame(header: &Header, body: &[u8], group: &Group) -> Vec<u8> {
    let mut head = [0; HEADER_BYTES];
    header.write(group, body.len(), &mut head);
    [&head[..], body, if group.links.mac { &[0; 16] } else { &[] }].concat()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_frame_parses_only_whole_and_in_its_own_group(
        header in header(), body in bytes(1500), mac: bool, at: Index, bit in 0..8u8,
    ) {
        let group = group(Seal::None, mac);
        let mut bytes = frame(&header, &body, &group);
        let parse = |bytes: &[u8]| Frame::parse(bytes, &group).map(|it| (it.header, it.body.to_vec()));
        if body.len() > group.body_bytes() {
            prop_assert_eq!(parse(&bytes), Err(Reject::Oversized));
            return Ok(());
        }
        prop_assert_eq!(parse(&bytes), Ok((header, body.clone())));
        prop_assert_eq!(parse(&bytes[..at.index(bytes.len())]), Err(Reject::Truncated));
        prop_assert_eq!(parse(&[&bytes[..], &[0]].concat()), Err(Reject::Oversized));
        bytes[at.index(HEADER_BYTES)] ^= 1u8 << bit;
        prop_assert_ne!(parse(&bytes), Ok((header, body)));
    }

    #[test]
    fn noise_is_no_frame(noise in bytes(200)) {
        prop_assert!(Frame::parse(&noise, &group(Seal::None, false)).is_err());
    }

    #[test]
    fn a_bundle_parses_only_at_its_exact_length_and_from_its_author(
        seal in select(&[Seal::None, Seal::Digest, Seal::Tags][..]),
        client in 0..5u16, stream in bytes(1400), other_len in 0..1500usize,
    ) {
        let group = group(seal, false);
        let mut head: BundleHead = zerocopy::FromZeros::new_zeroed();
        (head.client, head.stream_len) = (client.into(), (stream.len() as u16).into());
        let covered = Bundle::covered_len(stream.len(), &group);
        let mut bytes = [head.as_bytes(), &stream].concat();
        bytes.resize(covered + group.tag_bytes(), 0);

        let parse = |author| Bundle::parse_from(ClientId(author), &bytes, &group).map(|it| (it.stream, it.tags.len()));
        if client < 3 && covered <= group.bundle_bytes() {
            prop_assert_eq!(parse(client), Ok((&stream[..], group.tag_bytes())));
            prop_assert_eq!(parse(client + 1), Err(Reject::Forged));
        } else {
            prop_assert_eq!(parse(client), Err(Reject::Malformed));
        }
        prop_assume!(other_len != bytes.len());
        bytes.resize(other_len, 0);
        prop_assert!(Bundle::parse(&bytes, &group).is_err());
    }

    #[test]
    fn entries_come_back_and_a_cut_one_is_an_error(
        parts in vec((any::<u64>(), any::<bool>(), bytes(60)), 1..8), cut in 1..ENTRY_PREFIX_BYTES,
    ) {
        let all: Vec<Entry> =
            parts.iter().map(|(time, ends_batch, bundle)| Entry { time: Time(*time), ends_batch: *ends_batch, bundle }).collect();
        let body: Vec<u8> = all.iter().flat_map(|it| [it.prefix().as_bytes(), it.bundle].concat()).collect();
        let mut expected: Vec<_> = all.into_iter().map(Ok).collect();
        prop_assert_eq!(&entries(&body).collect::<Vec<_>>(), &expected);
        expected[parts.len() - 1] = Err(Reject::Malformed);
        prop_assert_eq!(entries(&body[..body.len() - cut]).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn entries_in_noise_use_it_all_or_end_in_an_error(noise in bytes(200)) {
        let used: Result<usize, _> = entries(&noise).map(|it| it.map(|it| ENTRY_PREFIX_BYTES + it.bundle.len())).sum();
        prop_assert!(used == Ok(noise.len()) || entries(&noise).last() == Some(Err(Reject::Malformed)));
    }

    #[test]
    fn a_stream_cut_anywhere_gives_the_messages_that_are_whole(all in vec(bytes(40), 0..8), cut: Index) {
        let (mut stream, mut ends) = (Vec::new(), Vec::new());
        for message in &all {
            messages::append(&mut stream, |out| out.put(message));
            ends.push(stream.len());
        }
        let cut = cut.index(stream.len() + 1);
        let mut rest = &stream[..cut];
        let whole = all.iter().zip(ends).filter(|(_, end)| *end <= cut).map(|(it, _)| Message::Whole(it));
        prop_assert!(std::iter::from_fn(|| messages::next(&mut rest)).eq(whole));
    }

    #[test]
    fn a_message_in_noise_takes_exactly_its_own_bytes(noise in bytes(40)) {
        let mut rest = &noise[..];
        let used = match messages::next(&mut rest) {
            Some(Message::Whole(message)) => messages::PREFIX_BYTES + message.len(),
            Some(Message::TooLarge) => messages::PREFIX_BYTES,
            None => 0,
        };
        prop_assert_eq!(rest, &noise[used..]);
    }

    #[test]
    fn fixed_size_decoders_go_by_length_alone(noise in bytes(50)) {
        prop_assert_eq!(ReplyBody::parse(&noise).ok().map(|it| it.stream), noise.get(16..));
        prop_assert_eq!(take::<BundleHead>(&noise).ok().map(|(_, rest)| rest), noise.get(32..));
        let whole = noise.len().is_multiple_of(8).then_some(&noise[..]);
        prop_assert_eq!(numbers(&noise).ok().map(|it| it.as_bytes()), whole);
    }
}
