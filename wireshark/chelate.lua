-- A Wireshark dissector for Chelate's frames, on any UDP port. docs/wire.md has the layout.
--
--   tshark -X lua_script:wireshark/chelate.lua -r FILE

local HEADER_BYTES = 84
local BUNDLE_HEAD_BYTES = 32
local REPLY_HEAD_BYTES = 16

local KINDS = {
    [1] = "REQUEST", [2] = "ORDERED", [3] = "REPLY", [4] = "POSITION", [5] = "FINAL", [6] = "NO_OP",
    [7] = "QUERY", [8] = "SUPPLY", [9] = "POLL", [10] = "TAIL", [11] = "ADVANCE", [12] = "TRIMMED",
    [13] = "REFUSED",
    [32] = "PROPOSE", [33] = "PREPARE", [34] = "COMMIT", [35] = "CERTIFICATE", [36] = "HEARTBEAT",
    [37] = "FETCH", [38] = "ENTRIES", [39] = "GAP", [40] = "SYNC",
    [48] = "ATTEST", [49] = "STABLE", [50] = "ASK_CHECKPOINTS", [51] = "ASK_LOG", [52] = "LOG",
    [53] = "ASK_SNAPSHOT", [54] = "SNAPSHOT", [55] = "GONE",
    [64] = "HOLDING", [65] = "RECALL", [66] = "LACKING", [67] = "SUPERSEDED",
}

local chelate = Proto("chelate", "Chelate")
local fields = {}

local function field(make, name, ...)
    local made = make("chelate." .. name, name, ...)
    fields[#fields + 1] = made
    return made
end

local function flag(name, mask)
    return field(ProtoField.bool, "flags." .. name, 16, nil, mask)
end

-- Each entry is an offset, a length and a field.
local HEADER = {
    { 2, 1, field(ProtoField.uint8, "version") },
    { 3, 1, field(ProtoField.uint8, "kind", base.DEC, KINDS) },
    { 4, 4, field(ProtoField.uint32, "cluster", base.HEX) },
    { 8, 4, field(ProtoField.uint32, "epoch") },
    { 12, 2, field(ProtoField.uint16, "group") },
    { 14, 2, field(ProtoField.uint16, "body_len") },
    { 16, 2, field(ProtoField.uint16, "from") },
    { 18, 2, field(ProtoField.uint16, "to") },
    { 20, 2, flag("final", 1) },
    { 20, 2, flag("prepared", 2) },
    { 20, 2, flag("missing", 4) },
    { 20, 2, flag("snapshot", 8) },
    { 20, 2, flag("again", 16) },
    { 22, 2, field(ProtoField.uint16, "requests") },
    { 24, 4, field(ProtoField.uint32, "view") },
    { 28, 8, field(ProtoField.uint64, "slot") },
    { 36, 8, field(ProtoField.uint64, "mark") },
    { 44, 8, field(ProtoField.uint64, "time") },
    { 52, 32, field(ProtoField.bytes, "digest") },
}
local session, number = field(ProtoField.uint64, "session"), field(ProtoField.uint64, "number")
local BUNDLE = {
    bytes = BUNDLE_HEAD_BYTES,
    { 0, 2, field(ProtoField.uint16, "client") },
    { 4, 2, field(ProtoField.uint16, "stream_len") },
    { 6, 2, field(ProtoField.uint16, "serial") },
    { 8, 8, session },
    { 16, 8, number },
    { 24, 8, field(ProtoField.uint64, "acknowledged") },
}
local REPLY = { bytes = REPLY_HEAD_BYTES, { 0, 8, session }, { 8, 8, number } }
local HEADS = { REQUEST = BUNDLE, ORDERED = BUNDLE, SUPPLY = BUNDLE, REFUSED = BUNDLE, REPLY = REPLY }
local body_field, mac_field = field(ProtoField.bytes, "body"), field(ProtoField.bytes, "mac")
chelate.fields = fields

local truncated = ProtoExpert.new(
    "chelate.truncated", "Shorter than its header says", expert.group.MALFORMED, expert.severity.ERROR)
chelate.experts = { truncated }

local function add(tree, bytes, start, layout)
    for _, entry in ipairs(layout) do
        tree:add(entry[3], bytes(start + entry[1], entry[2]))
    end
end

local function node(id)
    local named = { [128] = "switch", [129] = "controller", [255] = "replicas" }
    return named[id] or (id < 128 and "replica-" .. id) or (id >= 256 and "client-" .. id - 256) or "node-" .. id
end

local function dissect(bytes, packet, root)
    if bytes:len() < HEADER_BYTES or bytes(0, 2):string() ~= "Ch" or bytes(2, 1):uint() ~= 1 then
        return false
    end
    local code, body_len = bytes(3, 1):uint(), bytes(14, 2):uint()
    local kind = KINDS[code] or "KIND_" .. code
    packet.cols.protocol = "Chelate"
    packet.cols.info = string.format("%s %s > %s slot %s",
        kind, node(bytes(16, 2):uint()), node(bytes(18, 2):uint()), tostring(bytes(28, 8):uint64()))

    local tree = root:add(chelate, bytes())
    add(tree, bytes, 0, HEADER)
    local body_end = HEADER_BYTES + body_len
    if bytes:len() < body_end then
        tree:add_proto_expert_info(truncated)
        return true
    end
    if body_len > 0 then
        local body, head = tree:add(body_field, bytes(HEADER_BYTES, body_len)), HEADS[kind]
        if head and body_len >= head.bytes then
            add(body, bytes, HEADER_BYTES, head)
        end
    end
    if bytes:len() > body_end then
        tree:add(mac_field, bytes(body_end))
    end
    return true
end

chelate:register_heuristic("udp", dissect)
