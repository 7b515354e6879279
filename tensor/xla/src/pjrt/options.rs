//! The compiler's options: the fields of XLA's `compile_options.proto` that are set, with their tags there.

use std::collections::BTreeMap;

use prost::{Message, Oneof};

/// The value of an option of the client or of the compiler.
#[derive(Clone, PartialEq, Oneof)]
pub enum Setting {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(bool, tag = "2")]
    Flag(bool),
    #[prost(int64, tag = "3")]
    Integer(i64),
    #[prost(double, tag = "4")]
    Number(f64),
}

#[derive(Message)]
pub struct CompileOptions {
    #[prost(message, required, tag = "3")]
    build: BuildOptions,
    #[prost(bool, tag = "4")]
    is_portable: bool,
    #[prost(btree_map = "string, message", tag = "7")]
    overrides: BTreeMap<String, Override>,
}

#[derive(Message)]
struct BuildOptions {
    #[prost(int64, tag = "1")]
    device_ordinal: i64,
    #[prost(int64, tag = "4")]
    replicas: i64,
    #[prost(int64, tag = "5")]
    partitions: i64,
    #[prost(message, optional, tag = "9")]
    assignment: Option<DeviceAssignment>,
}

#[derive(Message)]
struct DeviceAssignment {
    #[prost(int64, tag = "1")]
    replicas: i64,
    #[prost(int64, tag = "2")]
    partitions: i64,
    #[prost(message, required, tag = "3")]
    devices: Devices,
}

#[derive(Message)]
struct Devices {
    #[prost(int32, repeated, tag = "1")]
    ids: Vec<i32>,
}

#[derive(PartialEq, Message)]
struct Override {
    #[prost(oneof = "Setting", tags = "1, 2, 3, 4")]
    value: Option<Setting>,
}

impl CompileOptions {
    /// For a replica on each of these devices. A program of one replica is portable: it runs on any of that kind.
    pub fn encode(ids: Vec<i32>, flags: &[(&str, Setting)]) -> Vec<u8> {
        let (replicas, partitions) = (ids.len() as i64, 1);
        let assignment =
            (replicas > 1).then_some(DeviceAssignment { replicas, partitions, devices: Devices { ids } });
        let overrides =
            flags.iter().map(|(name, value)| (name.to_string(), Override { value: Some(value.clone()) }));
        let build = BuildOptions { device_ordinal: -1, replicas, partitions, assignment };
        Self { build, is_portable: replicas == 1, overrides: overrides.collect() }.encode_to_vec()
    }
}
