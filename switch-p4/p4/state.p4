// SwitchBFT's state. Each control here is one register, which a frame meets at most once.

// Three registers of this many groups' rows share a stage. With four groups only two would.
#define GROUPS 3
typedef bit<2> group_t;

// A group has 16,384 rows. A row's index is the group, then these bits of the slot.
#define ROWS 49152
#define ROW_BITS 13:0
typedef bit<16> row_t;

// What a frame comes to. The counter `steps` has a cell for each.
typedef bit<4> step_t;
const step_t FOREIGN = 0;   // dropped: of no group, or to no node
const step_t MALFORMED = 1; // dropped: its lengths disagree
const step_t FORGED = 2;    // dropped: its sender is not behind its port
const step_t FORBIDDEN = 3; // dropped: its sender may not send this
const step_t OUTSIDE = 4;   // dropped: its slot is not in the window
const step_t FORWARD = 5;
const step_t SEQUENCE = 6;  // NOPaxos's request, until it becomes ORDER
const step_t ORDER = 7;
const step_t REFUSE = 8;
const step_t REPLY = 9;
const step_t HOLDS = 10;
const step_t LACKS = 11;
const step_t QUERY = 12;
const step_t SUPPLY = 13;
const step_t POLL = 14;
const step_t TRIMMED = 15;

typedef bit<2> access_t;
const access_t LEAVE = 0;
const access_t STORE = 1;
const access_t LOAD = 2;

// One word of every row.
control RowWord(in access_t access, in row_t row, inout bit<32> word) {
    Register<bit<32>, row_t>(ROWS) cells;
    RegisterAction<bit<32>, row_t, bit<32>>(cells) write = {
        void apply(inout bit<32> cell) { cell = word; }
    };
    RegisterAction<bit<32>, row_t, bit<32>>(cells) read = {
        void apply(inout bit<32> cell, out bit<32> result) { result = cell; }
    };

    action store() { write.execute(row); }
    action load() { word = read.execute(row); }
    table choose {
        key = { access : ternary; }
        actions = { store; load; NoAction; }
        const entries = {
            STORE : store();
            LOAD : load();
        }
        const default_action = NoAction();
        size = 2;
    }

    apply { choose.apply(); }
}

// The sender in every row.
control RowSender(in access_t access, in row_t row, inout node_t sender) {
    Register<node_t, row_t>(ROWS) cells;
    RegisterAction<node_t, row_t, node_t>(cells) write = {
        void apply(inout node_t cell) { cell = sender; }
    };
    RegisterAction<node_t, row_t, node_t>(cells) read = {
        void apply(inout node_t cell, out node_t result) { result = cell; }
    };

    action store() { write.execute(row); }
    action load() { sender = read.execute(row); }
    table choose {
        key = { access : ternary; }
        actions = { store; load; NoAction; }
        const entries = {
            STORE : store();
            LOAD : load();
        }
        const default_action = NoAction();
        size = 2;
    }

    apply { choose.apply(); }
}

// Whether each row is a no-op. Rule 6 sets it, and `was` is what it said before.
control RowNoOp(in step_t step, in bit<1> quorum, in row_t row, inout bit<8> was) {
    Register<bit<8>, row_t>(ROWS) cells;
    RegisterAction<bit<8>, row_t, bit<8>>(cells) clear = {
        void apply(inout bit<8> cell) { cell = 0; }
    };
    RegisterAction<bit<8>, row_t, bit<8>>(cells) set = {
        void apply(inout bit<8> cell, out bit<8> result) {
            result = cell;
            cell = 1;
        }
    };
    RegisterAction<bit<8>, row_t, bit<8>>(cells) read = {
        void apply(inout bit<8> cell, out bit<8> result) { result = cell; }
    };

    action reuse() { clear.execute(row); }
    action lock() { was = set.execute(row); }
    action load() { was = read.execute(row); }
    table choose {
        key = { step : ternary; quorum : ternary; }
        actions = { reuse; lock; load; NoAction; }
        const entries = {
            (ORDER, _) : reuse();
            (LACKS, 1) : lock();
            (LACKS, _) : load();
            (QUERY, _) : load();
            (SUPPLY, _) : load();
        }
        const default_action = NoAction();
        size = 5;
    }

    apply { choose.apply(); }
}

// The high half of the last slot given out, which goes up when the low half comes round.
control SlotHigh(in step_t step, in group_t group, in bit<32> slot_lo, inout bit<32> slot_hi) {
    Register<bit<32>, group_t>(GROUPS) cells;
    RegisterAction<bit<32>, group_t, bit<32>>(cells) carry = {
        void apply(inout bit<32> cell, out bit<32> result) {
            if (slot_lo == 0) { cell = cell + 1; }
            result = cell;
        }
    };
    RegisterAction<bit<32>, group_t, bit<32>>(cells) read = {
        void apply(inout bit<32> cell, out bit<32> result) { result = cell; }
    };

    action take() { slot_hi = carry.execute(group); }
    action load() { slot_hi = read.execute(group); }
    table choose {
        key = { step : ternary; }
        actions = { take; load; NoAction; }
        const entries = {
            ORDER : take();
            POLL : load();
        }
        const default_action = NoAction();
        size = 2;
    }

    apply { choose.apply(); }
}

// A vote, as the positions see it.
struct ballot_t {
    // The position that the sender rises to. Those from here to `highest` count with it.
    bit<32> position;
    bit<32> highest;
    // Whether the window is nearer to where 32 unsigned bits wrap than to where signed ones do.
    bit<1> near_wrap;
}

// Rule 3: the low 32 bits of one replica's position, and whether it counts for the ballot.
//
// Every ordered request raises every position to the window's base, so even a silent replica's
// stays within a window of all that it is compared with. One of the two comparisons, signed and
// unsigned, is then exact.
control Position(in step_t step, in group_t group, in node_t from, in ballot_t ballot,
                 inout bit<8> counts)(node_t replica) {
    Register<bit<32>, group_t>(GROUPS) cells;
    RegisterAction<bit<32>, group_t, bit<8>>(cells) raise_unsigned = {
        void apply(inout bit<32> cell, out bit<8> result) {
            result = 0;
            if (cell <= ballot.highest) { result = 1; }
            if (cell < ballot.position) { cell = ballot.position; }
        }
    };
    RegisterAction<bit<32>, group_t, bit<8>>(cells) raise_signed = {
        void apply(inout bit<32> cell, out bit<8> result) {
            result = 0;
            if ((int<32>)cell <= (int<32>)ballot.highest) { result = 1; }
            if ((int<32>)cell < (int<32>)ballot.position) { cell = ballot.position; }
        }
    };
    RegisterAction<bit<32>, group_t, bit<8>>(cells) test_unsigned = {
        void apply(inout bit<32> cell, out bit<8> result) {
            result = 0;
            if (cell >= ballot.position && cell <= ballot.highest) { result = 1; }
        }
    };
    RegisterAction<bit<32>, group_t, bit<8>>(cells) test_signed = {
        void apply(inout bit<32> cell, out bit<8> result) {
            result = 0;
            if ((int<32>)cell >= (int<32>)ballot.position
                && (int<32>)cell <= (int<32>)ballot.highest) { result = 1; }
        }
    };

    action raise() { counts = raise_unsigned.execute(group); }
    action raise_near_wrap() { counts = raise_signed.execute(group); }
    action test() { counts = test_unsigned.execute(group); }
    action test_near_wrap() { counts = test_signed.execute(group); }
    table choose {
        key = { step : ternary; from : ternary; ballot.near_wrap : ternary; }
        actions = { raise; raise_near_wrap; test; test_near_wrap; NoAction; }
        const entries = {
            (ORDER, _, 0) : raise();
            (ORDER, _, 1) : raise_near_wrap();
            (_, replica, 0) : raise();
            (_, replica, 1) : raise_near_wrap();
            (_, _, 0) : test();
            (_, _, 1) : test_near_wrap();
        }
        const default_action = NoAction();
        size = 6;
    }

    apply { choose.apply(); }
}

// One half of the last no-op.
//
// Rule 6 needs no comparison here. A majority at 2k-1 shares a replica with the majority of every
// earlier lock, and positions only grow, so k is the last no-op already or is above it.
control LastNoOp(in step_t step, in bit<1> quorum, in group_t group, in bit<32> slot,
                 inout bit<32> mark, inout bit<32> agrees) {
    Register<bit<32>, group_t>(GROUPS) cells;
    RegisterAction<bit<32>, group_t, bit<32>>(cells) swap = {
        void apply(inout bit<32> cell, out bit<32> result) {
            result = cell;
            cell = slot;
        }
    };
    RegisterAction<bit<32>, group_t, bit<32>>(cells) compare = {
        void apply(inout bit<32> cell, out bit<32> result) {
            result = 0;
            if (cell == mark) { result = 1; }
        }
    };
    RegisterAction<bit<32>, group_t, bit<32>>(cells) read = {
        void apply(inout bit<32> cell, out bit<32> result) { result = cell; }
    };

    action lock() { mark = swap.execute(group); }
    action check() { agrees = compare.execute(group); }
    action load() { mark = read.execute(group); }
    table choose {
        key = { step : ternary; quorum : ternary; }
        actions = { lock; check; load; NoAction; }
        const entries = {
            (LACKS, 1) : lock();
            (REPLY, _) : check();
            (ORDER, _) : load();
            (HOLDS, _) : load();
            (SUPPLY, _) : load();
            (POLL, _) : load();
        }
        const default_action = NoAction();
        size = 6;
    }

    apply { choose.apply(); }
}
