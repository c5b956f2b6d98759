// Ingress: who sent the frame, what it may do, one pass over its group's state, and the verdict.
// The rules are numbered as in the engine's `switchbft` module, whose switch this one equals.

control Ingress(inout headers_t hdr, inout ingress_t md,
                in ingress_intrinsic_metadata_t intrinsic,
                in ingress_intrinsic_metadata_from_parser_t parsed,
                inout ingress_intrinsic_metadata_for_deparser_t deparser,
                inout ingress_intrinsic_metadata_for_tm_t traffic) {
    action drop() { deparser.drop_ctl = 1; }
    action become(step_t step) { md.step = step; }

    // ---- ARP, for the switch's own addresses.

    action answer_arp(bit<48> mac, bit<32> ip) {
        hdr.ethernet.destination = hdr.ethernet.source;
        hdr.ethernet.source = mac;
        hdr.arp.operation = ARP_REPLY;
        hdr.arp.target_mac = hdr.arp.sender_mac;
        hdr.arp.target_ip = hdr.arp.sender_ip;
        hdr.arp.sender_mac = mac;
        hdr.arp.sender_ip = ip;
        traffic.ucast_egress_port = intrinsic.ingress_port;
        traffic.bypass_egress = 1;
    }
    table arp {
        key = { hdr.arp.target_ip : exact; }
        actions = { answer_arp; @defaultonly drop; }
        const default_action = drop();
        size = GROUPS;
    }

    // ---- The group and the two ends.

    action join(group_t index, mode_t mode, bit<8> replicas, MulticastGroupId_t multicast,
                bit<16> overhead, bit<16> too_long) {
        md.group = index;
        md.mode = mode;
        md.replicas = replicas;
        md.multicast = multicast;
        md.udp_length = overhead + hdr.frame.body_length;
        md.headroom = too_long |-| hdr.frame.body_length;
        md.ip_overhead = hdr.ipv4.total_length - hdr.udp.length;
    }
    table groups {
        key = {
            hdr.ethernet.destination : exact;
            hdr.ipv4.destination : exact;
            hdr.udp.destination : exact;
            hdr.frame.cluster : exact;
            hdr.frame.epoch : exact;
            hdr.frame.group : exact;
        }
        actions = { join; @defaultonly NoAction; }
        const default_action = NoAction();
        size = GROUPS;
    }

    // The port proves the sender. The switch has no entry, so no port can speak for it.
    action send_as(role_t role) { md.sender = role; }
    table senders {
        key = {
            hdr.frame.group : exact;
            hdr.frame.from : exact;
            intrinsic.ingress_port : exact;
        }
        actions = { send_as; @defaultonly NoAction; }
        const default_action = NoAction();
        size = NODES;
    }

    action receive_as(role_t role, PortId_t port) {
        md.receiver = role;
        md.receiver_port = port;
    }
    table receivers {
        key = { hdr.frame.group : exact; hdr.frame.to : exact; }
        actions = { receive_as; @defaultonly NoAction; }
        const default_action = NoAction();
        size = NODES;
    }

    // ---- The window. It is one entry, so that a frame never meets half of an advance.

    action span(bit<32> base_hi, bit<32> base_lo, bit<32> first_hi, bit<32> first_lo, bit<32> end,
                bit<32> lowest, bit<32> highest, bit<1> near_wrap) {
        md.base_hi = base_hi;
        md.base_lo = base_lo;
        md.end = end;
        md.hi_short = first_hi |-| hdr.about.slot_hi;
        md.lo_short = first_lo |-| hdr.about.slot_lo;
        md.hi_difference = first_hi - hdr.about.slot_hi;
        md.base_less_slot = base_lo - hdr.about.slot_lo;
        md.twice_slot = hdr.about.slot_lo << 1;
        md.ballot.position = lowest;
        md.ballot.highest = highest;
        md.ballot.near_wrap = near_wrap;
    }
    table window {
        key = { hdr.frame.group : exact; }
        actions = { span; @defaultonly NoAction; }
        const default_action = NoAction();
        size = GROUPS;
    }

    // A comparison of all 64 bits, so that a slot from another time round the low half is never
    // taken for one in the window.
    action lies(distance_t distance) { md.distance = distance; }
    table compare {
        key = {
            md.hi_short : ternary;
            md.hi_difference : ternary;
            md.lo_short : ternary;
            md.base_less_slot[31:31] : ternary;
        }
        actions = { lies; }
        const entries = {
            // The same high half.
            (0, 0, 0, 1) : lies(NEAR);
            (0, 0, 0, _) : lies(FAR);
            (0, 0, _, _) : lies(BEHIND);
            // The next one, which is near only if the low half has come round.
            (0, 0xffffffff, 0, _) : lies(FAR);
            (0, 0xffffffff, _, 1) : lies(NEAR);
            (0, _, _, _) : lies(FAR);
        }
        const default_action = lies(BEHIND);
        size = 6;
    }

    // ---- The time. The chip counts 48 bits of nanoseconds, and the controller adds the rest.

    Hash<bit<32>>(HashAlgorithm_t.IDENTITY) widen;
    action read_clock() { md.time_hi = widen.get({ parsed.global_tstamp[47:32] }); }
    action shift_clock(bit<32> offset) { md.time_hi = offset + md.time_hi; }
    table clock {
        key = { parsed.global_tstamp[47:47] : exact @name("half"); }
        actions = { shift_clock; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 2;
    }

    // ---- Who may send what, and the low half of the next slot.

    Register<bit<32>, group_t>(GROUPS) next_slot;
    RegisterAction<bit<32>, group_t, bit<32>>(next_slot) take_any = {
        void apply(inout bit<32> cell, out bit<32> result) {
            result = cell;
            cell = cell + 1;
        }
    };
    RegisterAction<bit<32>, group_t, bit<32>>(next_slot) take_if_room = {
        void apply(inout bit<32> cell, out bit<32> result) {
            result = cell;
            if (cell != md.end) { cell = cell + 1; }
        }
    };
    RegisterAction<bit<32>, group_t, bit<32>>(next_slot) read_next = {
        void apply(inout bit<32> cell, out bit<32> result) { result = cell; }
    };

    action sequence() {
        md.step = SEQUENCE;
        md.next = take_any.execute(md.group);
    }
    action order() {
        md.step = ORDER;
        md.next = take_if_room.execute(md.group);
    }
    action consult(step_t step) {
        md.step = step;
        md.next = read_next.execute(md.group);
    }
    table rules {
        key = {
            md.mode : ternary;
            hdr.frame.kind : ternary;
            md.sender : ternary;
            md.receiver : ternary;
            hdr.about.flags[FLAG_MISSING] : ternary;
        }
        actions = { sequence; order; consult; become; }
        const entries = {
            (_, _, NOBODY, _, _) : become(FORGED);
            (_, _, _, NOBODY, _) : become(FOREIGN);

            (FORWARDER, _, _, SWITCH, _) : become(FOREIGN);
            (FORWARDER, _, _, EVERY_REPLICA, _) : become(FOREIGN);
            (FORWARDER, _, _, _, _) : become(FORWARD);

            (NOPAXOS, KIND_REQUEST, CLIENT, _, _) : sequence();
            (NOPAXOS, _, _, SWITCH, _) : become(FORBIDDEN);
            (NOPAXOS, KIND_REPLY, _, _, _) : become(FORWARD);

            (SWITCHBFT, KIND_REQUEST, CLIENT, _, _) : order();
            (SWITCHBFT, KIND_REPLY, REPLICA, CLIENT, _) : consult(REPLY);
            (SWITCHBFT, KIND_POSITION, REPLICA, _, 0) : consult(HOLDS);
            (SWITCHBFT, KIND_POSITION, REPLICA, _, 1) : consult(LACKS);
            (SWITCHBFT, KIND_QUERY, REPLICA, EVERY_REPLICA, _) : consult(QUERY);
            (SWITCHBFT, KIND_SUPPLY, REPLICA, REPLICA, _) : consult(SUPPLY);
            (SWITCHBFT, KIND_POLL, REPLICA, _, _) : consult(POLL);

            (_, KIND_RESERVED, _, _, _) : become(FORBIDDEN);
            (_, _, _, SWITCH, _) : become(FORBIDDEN);
        }
        const default_action = become(FORWARD);
        size = 17;
    }

    // ---- The frame's slot, against the next one.

    action take_slot() {
        hdr.about.slot_lo = md.next;
        md.room = md.end - md.next;
    }
    action last_slot() { hdr.about.slot_lo = md.next - 1; }
    action held_slot() {
        md.slot_less_next = hdr.about.slot_lo - md.next;
        md.ballot.position = md.twice_slot;
    }
    action missing_slot() {
        md.slot_less_next = hdr.about.slot_lo - md.next;
        md.ballot.position = md.twice_slot - 1;
        md.ballot.highest = md.twice_slot - 1;
    }
    table measure {
        key = { md.step : ternary; }
        actions = { take_slot; last_slot; held_slot; missing_slot; NoAction; }
        const entries = {
            SEQUENCE : take_slot();
            ORDER : take_slot();
            POLL : last_slot();
            LACKS : missing_slot();
            REPLY : held_slot();
            HOLDS : held_slot();
            QUERY : held_slot();
            SUPPLY : held_slot();
        }
        const default_action = NoAction();
        size = 8;
    }

    Hash<row_t>(HashAlgorithm_t.IDENTITY) row_index;
    action find_row() { md.row = row_index.get({ md.group, hdr.about.slot_lo[ROW_BITS] }); }

    action stamp() {
        md.step = ORDER;
        md.votes = 1;
        md.stamp_access = STORE;
        hdr.stamp.time_hi = md.time_hi;
        hdr.stamp.time_lo = parsed.global_tstamp[31:0];
    }
    action vote() { md.votes = 1; }
    action restamp() { md.stamp_access = LOAD; }
    action final_at_base() {
        hdr.about.slot_hi = md.base_hi;
        hdr.about.slot_lo = md.base_lo;
    }
    // A slot is in the window if it is NEAR and below the next one.
    table place {
        key = {
            md.step : ternary;
            md.room : ternary;
            md.distance : ternary;
            md.slot_less_next[31:31] : ternary;
            hdr.about.flags[FLAG_FINAL] : ternary;
        }
        actions = { stamp; vote; restamp; final_at_base; become; NoAction; }
        const entries = {
            // Rule 1.
            (SEQUENCE, _, _, _, _) : stamp();
            (ORDER, 0, _, _, _) : become(REFUSE);
            (ORDER, _, _, _, _) : stamp();
            // Rules 3 and 7.
            (REPLY, _, NEAR, 1, _) : vote();
            (REPLY, _, _, _, 1) : become(FORWARD);
            (REPLY, _, _, _, _) : become(OUTSIDE);
            (HOLDS, _, NEAR, 1, _) : vote();
            (HOLDS, _, BEHIND, _, _) : final_at_base();
            (HOLDS, _, _, _, _) : become(OUTSIDE);
            // Rules 5 and 6.
            (LACKS, _, NEAR, 1, _) : vote();
            (LACKS, _, BEHIND, _, _) : become(TRIMMED);
            (LACKS, _, _, _, _) : become(OUTSIDE);
            (QUERY, _, NEAR, 1, _) : NoAction();
            (QUERY, _, BEHIND, _, _) : become(TRIMMED);
            (QUERY, _, _, _, _) : become(OUTSIDE);
            (SUPPLY, _, NEAR, 1, _) : restamp();
            (SUPPLY, _, _, _, _) : become(OUTSIDE);
        }
        const default_action = NoAction();
        size = 17;
    }

    // ---- The state.

    SlotHigh() slot_high;
    Position(0) position_0;
    Position(1) position_1;
    Position(2) position_2;
    Position(3) position_3;
    Position(4) position_4;
    Position(5) position_5;
    Position(6) position_6;
#if REPLICAS > 7
    Position(7) position_7;
    Position(8) position_8;
    Position(9) position_9;
    Position(10) position_10;
#endif
#if REPLICAS > 11
    Position(11) position_11;
    Position(12) position_12;
    Position(13) position_13;
    Position(14) position_14;
#endif
    LastNoOp() last_no_op_hi;
    LastNoOp() last_no_op_lo;
    RowNoOp() no_op;
    RowWord() previous_hi;
    RowWord() previous_lo;
    RowSender() sender;
    RowWord() time_hi;
    RowWord() time_lo;
    RowWord() digest_0;
    RowWord() digest_1;
    RowWord() digest_2;
    RowWord() digest_3;
    RowWord() digest_4;
    RowWord() digest_5;
    RowWord() digest_6;
    RowWord() digest_7;

    // The chip cannot count bits, so the controller lists the majorities of each size of group.
    action reach() { md.quorum = 1; }
    table quorums {
        key = {
            md.replicas : exact;
            md.counts_0[0:0] : ternary @name("replica_0");
            md.counts_1[0:0] : ternary @name("replica_1");
            md.counts_2[0:0] : ternary @name("replica_2");
            md.counts_3[0:0] : ternary @name("replica_3");
            md.counts_4[0:0] : ternary @name("replica_4");
            md.counts_5[0:0] : ternary @name("replica_5");
            md.counts_6[0:0] : ternary @name("replica_6");
#if REPLICAS > 7
            md.counts_7[0:0] : ternary @name("replica_7");
            md.counts_8[0:0] : ternary @name("replica_8");
            md.counts_9[0:0] : ternary @name("replica_9");
            md.counts_10[0:0] : ternary @name("replica_10");
#endif
#if REPLICAS > 11
            md.counts_11[0:0] : ternary @name("replica_11");
            md.counts_12[0:0] : ternary @name("replica_12");
            md.counts_13[0:0] : ternary @name("replica_13");
            md.counts_14[0:0] : ternary @name("replica_14");
#endif
        }
        actions = { reach; @defaultonly NoAction; }
        const default_action = NoAction();
        size = MAJORITIES;
    }

    // ---- The verdict.

    action to_receiver() { traffic.ucast_egress_port = md.receiver_port; }
    action to_sender() {
        hdr.frame.to = hdr.frame.from;
        traffic.ucast_egress_port = intrinsic.ingress_port;
    }
    action to_replicas() {
        hdr.frame.to = NODE_REPLICAS;
        traffic.mcast_grp_a = md.multicast;
    }
    // Makes the frame the switch's own. It keeps its slot and its mark.
    action speak(kind_t kind) {
        hdr.frame.kind = kind;
        hdr.frame.from = NODE_SWITCH;
        hdr.about.flags = 0;
        hdr.about.requests = 0;
        hdr.about.view = 0;
        hdr.stamp.setInvalid();
        hdr.own.setValid();
        hdr.own.time_hi = 0;
        hdr.own.time_lo = 0;
        hdr.own.digest_0 = 0;
        hdr.own.digest_1 = 0;
        hdr.own.digest_2 = 0;
        hdr.own.digest_3 = 0;
        hdr.own.digest_4 = 0;
        hdr.own.digest_5 = 0;
        hdr.own.digest_6 = 0;
        hdr.own.digest_7 = 0;
    }
    action say(kind_t kind) {
        speak(kind);
        hdr.frame.body_length = 0;
    }
    action unmark() {
        hdr.about.mark_hi = 0;
        hdr.about.mark_lo = 0;
    }

    action multicast_ordered() {
        hdr.frame.kind = KIND_ORDERED;
        to_replicas();
    }
    action refuse() {
        to_sender();
        speak(KIND_REFUSED);
        unmark();
        hdr.about.slot_hi = 0;
        hdr.about.slot_lo = 0;
        hdr.frame.body_length = min(hdr.frame.body_length, BUNDLE_HEAD_BYTES);
    }
    action supply_ordered() {
        hdr.frame.kind = KIND_ORDERED;
        hdr.about.flags = 0;
        hdr.about.view = 0;
        to_receiver();
    }
    action answer(kind_t kind, access_t previous) {
        to_sender();
        say(kind);
        md.previous_access = previous;
    }
    action announce(kind_t kind, access_t previous) {
        to_replicas();
        say(kind);
        md.previous_access = previous;
    }
    action supply_no_op() {
        to_receiver();
        say(KIND_NO_OP);
        md.previous_access = LOAD;
    }
    action answer_trimmed() {
        to_sender();
        say(KIND_TRIMMED);
        unmark();
    }
    table verdict {
        key = {
            md.step : ternary;
            md.votes : ternary;
            md.quorum : ternary;
            md.was_no_op[0:0] : ternary;
            md.agrees_hi[0:0] : ternary;
            md.agrees_lo[0:0] : ternary;
            hdr.about.flags[FLAG_FINAL] : ternary;
            md.receiver : ternary;
        }
        actions = {
            to_receiver; to_replicas; multicast_ordered; refuse; supply_ordered; answer; announce;
            supply_no_op; answer_trimmed; drop;
        }
        const entries = {
            (FORWARD, _, _, _, _, _, _, EVERY_REPLICA) : to_replicas();
            (FORWARD, _, _, _, _, _, _, _) : to_receiver();
            // Rule 1.
            (ORDER, _, _, _, _, _, _, _) : multicast_ordered();
            (REFUSE, _, _, _, _, _, _, _) : refuse();
            // Rule 3: a reply passes if it names the last no-op. Rule 7: or if it is final.
            (REPLY, _, _, _, 1, 1, _, _) : to_receiver();
            (REPLY, _, _, _, _, _, 1, _) : to_receiver();
            // Rule 5.
            (QUERY, _, _, 1, _, _, _, _) : answer(KIND_NO_OP, LOAD);
            (QUERY, _, _, 0, _, _, _, _) : to_replicas();
            (SUPPLY, _, _, 1, _, _, _, _) : supply_no_op();
            (SUPPLY, _, _, 0, _, _, _, _) : supply_ordered();
            (TRIMMED, _, _, _, _, _, _, _) : answer_trimmed();
            // Rule 6.
            (LACKS, _, _, 1, _, _, _, _) : answer(KIND_NO_OP, LOAD);
            (LACKS, _, 1, 0, _, _, _, _) : announce(KIND_NO_OP, STORE);
            // Rule 7. A position behind the window is no vote, and hears that the base is final.
            (HOLDS, 1, 1, _, _, _, _, _) : announce(KIND_FINAL, LEAVE);
            (HOLDS, 0, _, _, _, _, _, _) : answer(KIND_FINAL, LEAVE);
            // Rule 8.
            (POLL, _, _, _, _, _, _, _) : answer(KIND_TAIL, LEAVE);
        }
        const default_action = drop();
        size = 16;
    }

    action point_to(bit<32> slot_hi, bit<32> slot_lo,
                    bit<32> word_0, bit<32> word_1, bit<32> word_2, bit<32> word_3,
                    bit<32> word_4, bit<32> word_5, bit<32> word_6, bit<32> word_7) {
        hdr.about.slot_hi = slot_hi;
        hdr.about.slot_lo = slot_lo;
        hdr.own.digest_0 = word_0;
        hdr.own.digest_1 = word_1;
        hdr.own.digest_2 = word_2;
        hdr.own.digest_3 = word_3;
        hdr.own.digest_4 = word_4;
        hdr.own.digest_5 = word_5;
        hdr.own.digest_6 = word_6;
        hdr.own.digest_7 = word_7;
    }
    table checkpoint {
        key = { hdr.frame.group : exact; }
        actions = { point_to; @defaultonly drop; }
        const default_action = drop();
        size = GROUPS;
    }

    Counter<bit<64>, bit<6>>(48, CounterType_t.PACKETS) steps;
    Hash<bit<6>>(HashAlgorithm_t.IDENTITY) step_index;
    action count_step() { steps.count(step_index.get({ md.group, md.step })); }

    apply {
        if (parsed.parser_err == PARSER_ERROR_OK && hdr.stamp.isValid()) {
            groups.apply();
            senders.apply();
            receivers.apply();
            window.apply();
            read_clock();

            if (md.mode != 0) {
                compare.apply();
                clock.apply();
                if (md.headroom == 0 || md.ip_overhead != IPV4_BYTES) {
                    become(MALFORMED);
                } else if (hdr.udp.length != md.udp_length) {
                    become(MALFORMED);
                } else {
                    rules.apply();
                }
            }
            measure.apply();
            find_row();
            place.apply();

            if (md.votes == 1) {
                position_0.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_0);
                position_1.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_1);
                position_2.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_2);
                position_3.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_3);
                position_4.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_4);
                position_5.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_5);
                position_6.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_6);
#if REPLICAS > 7
                position_7.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_7);
                position_8.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_8);
                position_9.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_9);
                position_10.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_10);
#endif
#if REPLICAS > 11
                position_11.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_11);
                position_12.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_12);
                position_13.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_13);
                position_14.apply(md.step, md.group, hdr.frame.from, md.ballot, md.counts_14);
#endif
                quorums.apply();
            }
            slot_high.apply(md.step, md.group, hdr.about.slot_lo, hdr.about.slot_hi);
            last_no_op_hi.apply(md.step, md.quorum, md.group, hdr.about.slot_hi, hdr.about.mark_hi,
                                md.agrees_hi);
            last_no_op_lo.apply(md.step, md.quorum, md.group, hdr.about.slot_lo, hdr.about.mark_lo,
                                md.agrees_lo);
            no_op.apply(md.step, md.quorum, md.row, md.was_no_op);
            sender.apply(md.stamp_access, md.row, hdr.frame.from);
            time_hi.apply(md.stamp_access, md.row, hdr.stamp.time_hi);
            time_lo.apply(md.stamp_access, md.row, hdr.stamp.time_lo);
            digest_0.apply(md.stamp_access, md.row, hdr.stamp.digest_0);
            digest_1.apply(md.stamp_access, md.row, hdr.stamp.digest_1);
            digest_2.apply(md.stamp_access, md.row, hdr.stamp.digest_2);
            digest_3.apply(md.stamp_access, md.row, hdr.stamp.digest_3);
            digest_4.apply(md.stamp_access, md.row, hdr.stamp.digest_4);
            digest_5.apply(md.stamp_access, md.row, hdr.stamp.digest_5);
            digest_6.apply(md.stamp_access, md.row, hdr.stamp.digest_6);
            digest_7.apply(md.stamp_access, md.row, hdr.stamp.digest_7);

            verdict.apply();
            previous_hi.apply(md.previous_access, md.row, hdr.about.mark_hi);
            previous_lo.apply(md.previous_access, md.row, hdr.about.mark_lo);
            if (md.step == TRIMMED) { checkpoint.apply(); }
            count_step();
        } else if (parsed.parser_err == PARSER_ERROR_OK && hdr.arp.isValid()
                   && hdr.arp.operation == ARP_REQUEST) {
            arp.apply();
        } else {
            drop();
        }
    }
}

control EmitIngress(packet_out packet, inout headers_t hdr, in ingress_t md,
                    in ingress_intrinsic_metadata_for_deparser_t deparser) {
    apply { packet.emit(hdr); }
}
