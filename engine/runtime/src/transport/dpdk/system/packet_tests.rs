//! Our codecs against `etherparse`, and against damage.

use etherparse::{NetSlice, PacketBuilder, SlicedPacket, TransportSlice};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const LARGEST: usize = 8972;

type Endpoint = (Mac, SocketAddrV4);

fn endpoint() -> impl Strategy<Value = Endpoint> {
    any::<(Mac, u32, u16)>().prop_map(|(mac, ip, port)| (mac, SocketAddrV4::new(ip.into(), port)))
}

fn frame() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![4 => vec(any::<u8>(), 0..300), 1 => Just(vec![7; LARGEST])]
}

fn wrapped(from: Endpoint, to: Endpoint, frame: &[u8]) -> Vec<u8> {
    let mut packet = vec![0xaa; HEADER_BYTES + frame.len()];
    Template::new(from, to).wrap(&mut packet).1.copy_from_slice(frame);
    packet
}

/// Changes the IPv4 header, and repairs its checksum.
fn with_ip(mut packet: Vec<u8>, change: impl FnOnce(&mut Ipv4)) -> Vec<u8> {
    let ip = &mut Headers::mut_from_prefix(&mut packet).unwrap().0.ip;
    change(ip);
    ip.checksum.set(0);
    ip.checksum.set(!ip.sum());
    packet
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(512)
    })]

    #[test]
    fn another_parser_reads_what_we_write(from in endpoint(), to in endpoint(), frame in frame()) {
        let packet = wrapped(from, to, &frame);
        let sliced = SlicedPacket::from_ethernet(&packet).unwrap();
        let (Some(NetSlice::Ipv4(ip)), Some(TransportSlice::Udp(udp))) = (sliced.net, sliced.transport)
        else {
            panic!("not UDP in IPv4");
        };
        let ip = ip.header().to_header();
        prop_assert_eq!(&packet[..12], [to.0, from.0].concat());
        prop_assert_eq!(ip.header_checksum, ip.calc_header_checksum());
        prop_assert!(ip.dont_fragment && ip.options.is_empty());
        prop_assert_eq!(SocketAddrV4::new(ip.source.into(), udp.source_port()), from.1);
        prop_assert_eq!(SocketAddrV4::new(ip.destination.into(), udp.destination_port()), to.1);
        prop_assert_eq!((udp.checksum(), udp.payload()), (0, &frame[..]));
    }

    #[test]
    fn we_read_what_another_builder_writes_with_padding(
        from in endpoint(), to in endpoint(), frame in frame(), padding in 0..20usize,
    ) {
        let mut packet = Vec::new();
        PacketBuilder::ethernet2(from.0, to.0)
            .ipv4(from.1.ip().octets(), to.1.ip().octets(), 9)
            .udp(from.1.port(), to.1.port())
            .write(&mut packet, &frame)
            .unwrap();
        packet.resize(packet.len() + padding, 0);
        prop_assert_eq!(unwrap(&packet, *to.1.ip(), LARGEST), Some((to.1.port(), &frame[..])));
    }

    #[test]
    fn a_cut_or_damaged_packet_is_refused(
        from in endpoint(), to in endpoint(), frame in frame(), cut in 1..400usize,
        // The EtherType, the IPv4 header and the UDP length.
        at in prop_oneof![12..34usize, 38..40usize], flip in 1..=255u8,
    ) {
        let mut packet = wrapped(from, to, &frame);
        prop_assert_eq!(unwrap(&packet[..packet.len().saturating_sub(cut)], *to.1.ip(), LARGEST), None);
        packet[at] ^= flip;
        prop_assert_eq!(unwrap(&packet, *to.1.ip(), LARGEST), None);
    }

    #[test]
    fn a_valid_packet_of_another_kind_is_refused(from in endpoint(), to in endpoint()) {
        let packet = wrapped(from, to, &[1; 100]);
        let read = |packet: Vec<u8>, largest| unwrap(&packet, *to.1.ip(), largest).is_some();
        prop_assert!(read(with_ip(packet.clone(), |ip| ip.fragment.set(0)), 100));
        prop_assert!(!read(packet.clone(), 99));
        let changes: [fn(&mut Ipv4); 6] = [
            |ip| ip.fragment.set(0x2000),
            |ip| ip.fragment.set(1),
            |ip| ip.version = 0x46,
            |ip| ip.protocol = 6,
            |ip| ip.to[3] ^= 1,
            |ip| ip.len.set(19),
        ];
        for change in changes {
            prop_assert!(!read(with_ip(packet.clone(), change), 100));
        }
    }

    #[test]
    fn noise_is_refused(mut packet in vec(any::<u8>(), 0..100), kind in prop_oneof![Just(IPV4), Just(ARP)]) {
        if let Some(field) = packet.get_mut(12..14) {
            field.copy_from_slice(&kind.to_be_bytes());
        }
        prop_assert_eq!(unwrap(&packet, Ipv4Addr::LOCALHOST, LARGEST), None);
        prop_assert_eq!(Arp::parse(&packet), None);
    }

    #[test]
    fn arp_comes_back_whole_or_not_at_all(
        (mac, sender) in endpoint(), target in any::<u32>(), reply_to in any::<Option<Mac>>(),
        len in 0..=ARP_BYTES,
    ) {
        let arp = Arp { sender: (mac, *sender.ip()), target: target.into(), reply_to };
        let mut packet = [0xaa; ARP_BYTES];
        arp.write(&mut packet);
        prop_assert!(matches!(SlicedPacket::from_ethernet(&packet).unwrap().net, Some(NetSlice::Arp(_))));
        let valid = len >= size_of::<ArpPacket>() && mac[0] & 1 == 0;
        prop_assert_eq!(Arp::parse(&packet[..len]), valid.then_some(arp));
    }
}
