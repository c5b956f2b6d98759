// What ingress works out about a frame, and the parser that starts it off.

typedef bit<2> mode_t;
const mode_t FORWARDER = 1;
const mode_t NOPAXOS = 2;
const mode_t SWITCHBFT = 3;

typedef bit<3> role_t;
const role_t NOBODY = 0;
const role_t REPLICA = 1;
const role_t CLIENT = 2;
// 3 is the controller, which no rule names.
const role_t SWITCH = 4;
const role_t EVERY_REPLICA = 5;

// A slot against the window's first.
typedef bit<2> distance_t;
const distance_t FAR = 0;
const distance_t NEAR = 1; // at it, or less than 2^31 after
const distance_t BEHIND = 2;

// Tables in one stage cannot write the same container, so these get one each.
@pa_solitary("ingress", "md.sender")
@pa_solitary("ingress", "md.receiver")
@pa_solitary("ingress", "md.receiver_port")
@pa_solitary("ingress", "md.ballot.near_wrap")
@pa_solitary("ingress", "md.distance")
@pa_solitary("ingress", "md.row")
@pa_solitary("ingress", "md.quorum")
// The assembler wants all that one register returns to be of one size.
@pa_container_size("ingress", "md.agrees_hi", 32)
@pa_container_size("ingress", "md.agrees_lo", 32)
struct ingress_t {
    group_t group;
    mode_t mode; // 0 for no group
    bit<8> replicas;
    MulticastGroupId_t multicast;
    role_t sender;
    role_t receiver;
    PortId_t receiver_port;

    bit<16> udp_length; // what it should be
    bit<16> ip_overhead;
    bit<16> headroom; // 0 for a body that is too long

    bit<32> base_hi;
    bit<32> base_lo;
    bit<32> end; // the first slot that the window has no room for
    bit<32> hi_short; // how far the slot's halves fall short of the window's first slot's
    bit<32> lo_short;
    bit<32> hi_difference;
    bit<32> base_less_slot;
    distance_t distance;

    bit<32> next;
    bit<32> room;
    bit<32> slot_less_next;
    bit<32> twice_slot;
    bit<32> time_hi;

    step_t step;
    row_t row;
    access_t stamp_access;
    access_t previous_access;
    bit<1> votes;
    ballot_t ballot;
    bit<8> counts_0;
    bit<8> counts_1;
    bit<8> counts_2;
    bit<8> counts_3;
    bit<8> counts_4;
    bit<8> counts_5;
    bit<8> counts_6;
#if REPLICAS > 7
    bit<8> counts_7;
    bit<8> counts_8;
    bit<8> counts_9;
    bit<8> counts_10;
#endif
#if REPLICAS > 11
    bit<8> counts_11;
    bit<8> counts_12;
    bit<8> counts_13;
    bit<8> counts_14;
#endif
    bit<1> quorum;
    bit<32> agrees_hi;
    bit<32> agrees_lo;
    bit<8> was_no_op;
}

parser ParseIngress(packet_in packet, out headers_t hdr, out ingress_t md,
                    out ingress_intrinsic_metadata_t intrinsic) {
    state start {
        packet.extract(intrinsic);
        packet.advance(PORT_METADATA_SIZE);
        md.group = 0;
        md.mode = 0;
        md.sender = NOBODY;
        md.receiver = NOBODY;
        md.step = FOREIGN;
        md.stamp_access = LEAVE;
        md.previous_access = LEAVE;
        md.votes = 0;
        md.quorum = 0;
        transition ethernet;
    }
    state ethernet {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) {
            ETHER_IPV4 : ipv4;
            ETHER_ARP : arp;
            default : accept;
        }
    }
    state arp {
        packet.extract(hdr.arp);
        transition accept;
    }
    // No options and no fragments.
    state ipv4 {
        packet.extract(hdr.ipv4);
        transition select(hdr.ipv4.version_and_length, hdr.ipv4.fragment, hdr.ipv4.protocol) {
            (0x45, 0 &&& 0x3fff, IP_UDP) : udp;
            default : accept;
        }
    }
    state udp {
        packet.extract(hdr.udp);
        transition frame;
    }
    state frame {
        packet.extract(hdr.frame);
        transition select(hdr.frame.magic, hdr.frame.version) {
            (MAGIC, VERSION) : fields;
            default : accept;
        }
    }
    state fields {
        packet.extract(hdr.about);
        packet.extract(hdr.stamp);
        transition accept;
    }
}
