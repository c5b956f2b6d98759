//! The fields of BF Runtime's messages that the stand-in reads or writes, by their numbers in
//! `bfruntime.proto`. A `oneof`'s members are optional fields here, which is the same on the wire.

pub const INSERT: i32 = 1;
pub const MODIFY: i32 = 2;
pub const DELETE: i32 = 4;

macro_rules! messages {
    ($($name:ident $fields:tt)*) => {
        $(#[derive(Clone, PartialEq, prost::Message)] pub struct $name $fields)*
    };
}

messages! {
    Empty {}
    StreamResponse { #[prost(message, optional, tag = "1")] pub subscribe: Option<Subscribe> }
    Subscribe { #[prost(message, optional, tag = "4")] pub status: Option<Empty> }
    BindRequest { #[prost(message, repeated, tag = "6")] pub programs: Vec<Program> }
    Programs {
        #[prost(message, repeated, tag = "1")] pub programs: Vec<Program>,
        #[prost(message, optional, tag = "2")] pub fixed: Option<Bytes>,
    }
    Program {
        #[prost(string, tag = "1")] pub name: String,
        #[prost(bytes = "vec", tag = "2")] pub schema: Vec<u8>,
    }
    WriteRequest { #[prost(message, repeated, tag = "3")] pub updates: Vec<Update> }
    ReadRequest { #[prost(message, repeated, tag = "3")] pub entities: Vec<Entity> }
    ReadResponse { #[prost(message, repeated, tag = "1")] pub entities: Vec<Entity> }
    Update {
        #[prost(int32, tag = "1")] pub kind: i32,
        #[prost(message, required, tag = "2")] pub entity: Entity,
    }
    Entity {
        #[prost(message, optional, tag = "1")] pub entry: Option<TableEntry>,
        #[prost(message, optional, tag = "4")] pub operation: Option<Operation>,
    }
    Operation {
        #[prost(uint32, tag = "1")] pub table: u32,
        #[prost(string, tag = "2")] pub name: String,
    }
    TableEntry {
        #[prost(uint32, tag = "1")] pub table: u32,
        #[prost(message, optional, tag = "2")] pub key: Option<TableKey>,
        #[prost(message, required, tag = "3")] pub data: TableData,
    }
    TableKey { #[prost(message, repeated, tag = "1")] pub fields: Vec<KeyField> }
    KeyField {
        #[prost(uint32, tag = "1")] pub id: u32,
        #[prost(message, optional, tag = "2")] pub exact: Option<Bytes>,
        #[prost(message, optional, tag = "3")] pub ternary: Option<Ternary>,
    }
    Bytes { #[prost(bytes = "vec", tag = "1")] pub value: Vec<u8> }
    Ternary {
        #[prost(bytes = "vec", tag = "1")] pub value: Vec<u8>,
        #[prost(bytes = "vec", tag = "2")] pub mask: Vec<u8>,
    }
    TableData {
        #[prost(uint32, tag = "1")] pub action: u32,
        #[prost(message, repeated, tag = "2")] pub fields: Vec<DataField>,
    }
    DataField {
        #[prost(uint32, tag = "1")] pub id: u32,
        #[prost(bytes = "vec", optional, tag = "2")] pub number: Option<Vec<u8>>,
        #[prost(string, optional, tag = "4")] pub text: Option<String>,
        #[prost(message, optional, tag = "5")] pub numbers: Option<Numbers>,
        #[prost(message, optional, tag = "6")] pub flags: Option<Numbers>,
        #[prost(bool, optional, tag = "8")] pub flag: Option<bool>,
    }
    Numbers { #[prost(uint32, repeated, tag = "1")] pub values: Vec<u32> }
}
