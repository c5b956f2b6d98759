// What is on the wire. The frame's header is the engine's, cut where the program needs it cut.

const bit<16> ETHER_IPV4 = 0x0800;
const bit<16> ETHER_ARP = 0x0806;
const bit<8> IP_UDP = 17;
const bit<16> ARP_REQUEST = 1;
const bit<16> ARP_REPLY = 2;

const bit<16> MAGIC = 0x4368;
const bit<8> VERSION = 1;

const bit<16> IPV4_BYTES = 20;
const bit<16> UDP_AND_HEADER_BYTES = 92;
const bit<16> BUNDLE_HEAD_BYTES = 32;

typedef bit<16> node_t;
const node_t NODE_SWITCH = 128;
const node_t NODE_REPLICAS = 255;

typedef bit<8> kind_t;
const kind_t KIND_REQUEST = 1;
const kind_t KIND_ORDERED = 2;
const kind_t KIND_REPLY = 3;
const kind_t KIND_POSITION = 4;
const kind_t KIND_FINAL = 5;
const kind_t KIND_NO_OP = 6;
const kind_t KIND_QUERY = 7;
const kind_t KIND_SUPPLY = 8;
const kind_t KIND_POLL = 9;
const kind_t KIND_TAIL = 10;
const kind_t KIND_TRIMMED = 12;
const kind_t KIND_REFUSED = 13;
// Matches the kinds below 32, which are the switch's business.
#define KIND_RESERVED 0 &&& 0xe0

// Bits of the flags.
#define FLAG_FINAL 0:0
#define FLAG_MISSING 2:2

header ethernet_h {
    bit<48> destination;
    bit<48> source;
    bit<16> ether_type;
}

header arp_h {
    bit<16> hardware;
    bit<16> protocol;
    bit<16> lengths;
    bit<16> operation;
    bit<48> sender_mac;
    bit<32> sender_ip;
    bit<48> target_mac;
    bit<32> target_ip;
}

header ipv4_h {
    bit<8> version_and_length;
    bit<8> service;
    bit<16> total_length;
    bit<16> identification;
    bit<16> fragment;
    bit<8> ttl;
    bit<8> protocol;
    bit<16> checksum;
    bit<32> source;
    bit<32> destination;
}

header udp_h {
    bit<16> source;
    bit<16> destination;
    bit<16> length;
    bit<16> checksum;
}

// Bytes 0 to 19 of a frame: all that egress needs.
header frame_h {
    bit<16> magic;
    bit<8> version;
    kind_t kind;
    bit<32> cluster;
    bit<32> epoch;
    bit<16> group;
    bit<16> body_length;
    node_t from;
    node_t to;
}

// Bytes 20 to 43. The chip's arithmetic is 32 bits wide, so slots come in halves.
header about_h {
    bit<16> flags;
    bit<16> requests;
    bit<32> view;
    bit<32> slot_hi;
    bit<32> slot_lo;
    bit<32> mark_hi;
    bit<32> mark_lo;
}

// Bytes 44 to 83: what a row keeps, but for the sender.
header stamp_h {
    bit<32> time_hi;
    bit<32> time_lo;
    bit<32> digest_0;
    bit<32> digest_1;
    bit<32> digest_2;
    bit<32> digest_3;
    bit<32> digest_4;
    bit<32> digest_5;
    bit<32> digest_6;
    bit<32> digest_7;
}

struct headers_t {
    ethernet_h ethernet;
    arp_h arp;
    ipv4_h ipv4;
    udp_h udp;
    frame_h frame;
    about_h about;
    stamp_h stamp;
    // Replaces the stamp in a frame of the switch's own. Being apart from it, it lets the rows lie
    // in stages on either side of the verdict.
    stamp_h own;
}
