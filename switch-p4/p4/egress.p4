// Egress: addresses each copy of a frame to its node, and loses some on request. It keeps no state
// of the protocol, because copies can be dropped or reordered on their way here.

struct egress_headers_t {
    ethernet_h ethernet;
    ipv4_h ipv4;
    udp_h udp;
    frame_h frame;
}

struct egress_t {
    bit<32> luck;
    bit<32> shortfall;
}

// Only frames come this way.
parser ParseEgress(packet_in packet, out egress_headers_t hdr, out egress_t md,
                   out egress_intrinsic_metadata_t intrinsic) {
    state start {
        packet.extract(intrinsic);
        packet.extract(hdr.ethernet);
        packet.extract(hdr.ipv4);
        packet.extract(hdr.udp);
        packet.extract(hdr.frame);
        md.shortfall = 0;
        transition accept;
    }
}

control Egress(inout egress_headers_t hdr, inout egress_t md,
               in egress_intrinsic_metadata_t intrinsic,
               in egress_intrinsic_metadata_from_parser_t parsed,
               inout egress_intrinsic_metadata_for_deparser_t deparser,
               inout egress_intrinsic_metadata_for_output_port_t output) {
    action drop() { deparser.drop_ctl = 1; }

    // Ingress has checked that the old destination is the switch.
    action readdress(bit<48> mac, bit<32> ip, bit<16> udp_port) {
        hdr.ethernet.source = hdr.ethernet.destination;
        hdr.ethernet.destination = mac;
        hdr.ipv4.source = hdr.ipv4.destination;
        hdr.ipv4.destination = ip;
        hdr.udp.source = hdr.udp.destination;
        hdr.udp.destination = udp_port;
        hdr.udp.checksum = 0;
    }
    table addresses {
        key = { hdr.frame.group : exact; hdr.frame.to : exact; }
        actions = { readdress; @defaultonly drop; }
        const default_action = drop();
        size = NODES;
    }

    // The chip cannot cut a packet short. What follows the new length is Ethernet padding.
    action shorten() {
        hdr.udp.length = hdr.frame.body_length + UDP_AND_HEADER_BYTES;
        hdr.ipv4.total_length = hdr.frame.body_length + (UDP_AND_HEADER_BYTES + IPV4_BYTES);
    }

    Random<bit<32>>() dice;
    action roll() { md.luck = dice.get(); }
    // Loses `threshold` copies in 2^32.
    action lose(bit<32> threshold) { md.shortfall = threshold |-| md.luck; }
    table loss {
        key = { hdr.frame.group : exact; }
        actions = { lose; @defaultonly NoAction; }
        const default_action = NoAction();
        size = GROUPS;
    }

    Counter<bit<64>, PortId_t>(512, CounterType_t.PACKETS) lost;
    action drop_as_lost() {
        drop();
        lost.count(intrinsic.egress_port);
    }

    apply {
        if (hdr.frame.to == NODE_REPLICAS && hdr.frame.from == intrinsic.egress_rid) {
            drop();
        } else {
            // A multicast copy's replication id is its replica.
            if (hdr.frame.to == NODE_REPLICAS) { hdr.frame.to = intrinsic.egress_rid; }
            if (hdr.frame.from == NODE_SWITCH) { shorten(); }
            addresses.apply();
            roll();
            loss.apply();
            if (md.shortfall != 0) { drop_as_lost(); }
        }
    }
}

control EmitEgress(packet_out packet, inout egress_headers_t hdr, in egress_t md,
                   in egress_intrinsic_metadata_for_deparser_t deparser) {
    Checksum() checksum;
    apply {
        hdr.ipv4.checksum = checksum.update({
            hdr.ipv4.version_and_length, hdr.ipv4.service, hdr.ipv4.total_length,
            hdr.ipv4.identification, hdr.ipv4.fragment, hdr.ipv4.ttl, hdr.ipv4.protocol,
            hdr.ipv4.source, hdr.ipv4.destination
        });
        packet.emit(hdr);
    }
}
