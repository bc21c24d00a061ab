//! The fields of OpenTelemetry's `profiles/v1development` that are written.

use prost::Message;

/// On the wire it is the same as an `ExportProfilesServiceRequest`.
#[derive(Message)]
pub struct ProfilesData {
    #[prost(message, repeated, tag = 1)]
    pub resource_profiles: Vec<ResourceProfiles>,
    #[prost(message, required, tag = 2)]
    pub dictionary: Dictionary,
}

/// Each table starts with an empty entry, so that index 0 means none.
#[derive(Message)]
pub struct Dictionary {
    #[prost(message, repeated, tag = 1)]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = 2)]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = 3)]
    pub functions: Vec<Function>,
    #[prost(message, repeated, tag = 4)]
    pub links: Vec<()>,
    #[prost(string, repeated, tag = 5)]
    pub strings: Vec<String>,
    #[prost(message, repeated, tag = 6)]
    pub attributes: Vec<Attribute>,
    #[prost(message, repeated, tag = 7)]
    pub stacks: Vec<Stack>,
}

#[derive(Message)]
pub struct ResourceProfiles {
    #[prost(message, required, tag = 1)]
    pub resource: Resource,
    #[prost(message, repeated, tag = 2)]
    pub scope_profiles: Vec<ScopeProfiles>,
}

#[derive(Message)]
pub struct Resource {
    #[prost(message, repeated, tag = 1)]
    pub attributes: Vec<KeyValue>,
}

#[derive(Message)]
pub struct KeyValue {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(message, required, tag = 2)]
    pub value: Value,
}

/// One of the two is set.
#[derive(PartialEq, Eq, Hash, Message)]
pub struct Value {
    #[prost(string, optional, tag = 1)]
    pub text: Option<String>,
    #[prost(int64, optional, tag = 3)]
    pub number: Option<i64>,
}

#[derive(Message)]
pub struct ScopeProfiles {
    #[prost(message, required, tag = 1)]
    pub scope: Scope,
    #[prost(message, repeated, tag = 2)]
    pub profiles: Vec<Profile>,
}

#[derive(Message)]
pub struct Scope {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub version: String,
}

#[derive(Message)]
pub struct Profile {
    #[prost(message, required, tag = 1)]
    pub sample_type: ValueType,
    #[prost(message, repeated, tag = 2)]
    pub samples: Vec<Sample>,
    #[prost(fixed64, tag = 3)]
    pub time: u64,
    #[prost(uint64, tag = 4)]
    pub duration: u64,
    #[prost(message, required, tag = 5)]
    pub period_type: ValueType,
    #[prost(int64, tag = 6)]
    pub period: i64,
}

#[derive(Clone, Copy, Message)]
pub struct ValueType {
    #[prost(int32, tag = 1)]
    pub kind: i32,
    #[prost(int32, tag = 2)]
    pub unit: i32,
}

#[derive(Message)]
pub struct Sample {
    #[prost(int32, tag = 1)]
    pub stack: i32,
    #[prost(int32, repeated, tag = 2)]
    pub attributes: Vec<i32>,
    #[prost(int64, repeated, tag = 4)]
    pub values: Vec<i64>,
    #[prost(fixed64, repeated, tag = 5)]
    pub times: Vec<u64>,
}

#[derive(PartialEq, Eq, Hash, Message)]
pub struct Mapping {
    #[prost(int32, tag = 4)]
    pub filename: i32,
}

#[derive(PartialEq, Eq, Hash, Message)]
pub struct Stack {
    /// Leaf first.
    #[prost(int32, repeated, tag = 1)]
    pub locations: Vec<i32>,
}

#[derive(PartialEq, Eq, Hash, Message)]
pub struct Location {
    #[prost(int32, tag = 1)]
    pub mapping: i32,
    #[prost(message, repeated, tag = 3)]
    pub lines: Vec<Line>,
    #[prost(int32, repeated, tag = 4)]
    pub attributes: Vec<i32>,
}

#[derive(PartialEq, Eq, Hash, Message)]
pub struct Line {
    #[prost(int32, tag = 1)]
    pub function: i32,
    #[prost(int64, tag = 2)]
    pub line: i64,
}

#[derive(PartialEq, Eq, Hash, Message)]
pub struct Function {
    #[prost(int32, tag = 1)]
    pub name: i32,
    #[prost(int32, tag = 3)]
    pub filename: i32,
}

#[derive(PartialEq, Eq, Hash, Message)]
pub struct Attribute {
    #[prost(int32, tag = 1)]
    pub key: i32,
    #[prost(message, optional, tag = 2)]
    pub value: Option<Value>,
}
