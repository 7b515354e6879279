//! The fields that we write of TensorBoard's protocol buffers, with the numbers that its `.proto` files give them.
//!
//! A `oneof` is spelled as optional fields, which is the same on the wire.

use std::collections::BTreeMap;

use engine_train::callback::Histogram;
use prost::Message;

#[derive(Clone, Message)]
pub struct Event {
    #[prost(double, tag = 1)]
    pub wall_time: f64,
    #[prost(int64, tag = 2)]
    pub step: i64,
    #[prost(string, optional, tag = 3)]
    pub file_version: Option<String>,
    #[prost(message, optional, tag = 5)]
    pub summary: Option<Summary>,
    #[prost(message, optional, tag = 7)]
    pub session_log: Option<SessionLog>,
}

#[derive(Clone, Message)]
pub struct SessionLog {
    #[prost(int32, tag = 1)]
    status: i32,
}

impl SessionLog {
    /// Has TensorBoard forget what it has read in the same folder from this event's step on.
    pub const START: Self = Self { status: 1 };
}

#[derive(Clone, Message)]
pub struct Summary {
    #[prost(message, repeated, tag = 1)]
    pub values: Vec<Value>,
}

#[derive(Clone, Message)]
pub struct Value {
    #[prost(string, tag = 1)]
    pub tag: String,
    #[prost(float, optional, tag = 2)]
    simple_value: Option<f32>,
    #[prost(message, optional, boxed, tag = 5)]
    histo: Option<Box<HistogramProto>>,
    #[prost(message, optional, boxed, tag = 8)]
    tensor: Option<Box<TensorProto>>,
    #[prost(message, optional, boxed, tag = 9)]
    metadata: Option<Box<SummaryMetadata>>,
}

#[derive(Clone, Message)]
struct HistogramProto {
    #[prost(double, tag = 1)]
    min: f64,
    #[prost(double, tag = 2)]
    max: f64,
    #[prost(double, tag = 3)]
    num: f64,
    /// The right edge of each bucket.
    #[prost(double, repeated, tag = 6)]
    bucket_limit: Vec<f64>,
    #[prost(double, repeated, tag = 7)]
    bucket: Vec<f64>,
}

#[derive(Clone, Message)]
struct TensorProto {
    #[prost(int32, tag = 1)]
    dtype: i32,
    #[prost(float, repeated, tag = 5)]
    float_val: Vec<f32>,
}

#[derive(Clone, Message)]
struct SummaryMetadata {
    #[prost(message, optional, tag = 1)]
    plugin_data: Option<PluginData>,
}

#[derive(Clone, Message)]
struct PluginData {
    #[prost(string, tag = 1)]
    plugin_name: String,
    /// Declared as bytes, into which each plugin encodes a message of its own.
    #[prost(message, optional, tag = 2)]
    content: Option<HParamsPluginData>,
}

#[derive(Clone, Message)]
struct HParamsPluginData {
    #[prost(message, optional, tag = 3)]
    session_start_info: Option<SessionStartInfo>,
}

#[derive(Clone, Message)]
struct SessionStartInfo {
    #[prost(btree_map = "string, message", tag = 1)]
    hparams: BTreeMap<String, Setting>,
    /// Sessions with one name count as repeats of one experiment.
    #[prost(string, tag = 4)]
    group_name: String,
}

/// `google.protobuf.Value`.
#[derive(Clone, PartialEq, Message)]
struct Setting {
    #[prost(double, optional, tag = 2)]
    number_value: Option<f64>,
    #[prost(string, optional, tag = 3)]
    string_value: Option<String>,
    #[prost(bool, optional, tag = 4)]
    bool_value: Option<bool>,
}

impl Value {
    pub fn scalar(tag: String, value: f64) -> Self {
        Self { tag, simple_value: Some(value as f32), ..Self::default() }
    }

    pub fn histogram(tag: String, Histogram { low, high, counts }: &Histogram) -> Self {
        let (min, max) = (f64::from(*low), f64::from(*high));
        let edge = |bin: usize| min + (max - min) * bin as f64 / counts.len() as f64;
        let (bucket_limit, bucket): (_, Vec<f64>) =
            (1..).zip(counts).map(|(bin, count)| (edge(bin), *count as f64)).unzip();
        let histogram = HistogramProto { min, max, num: bucket.iter().sum(), bucket_limit, bucket };
        Self { tag, histo: Some(histogram.into()), ..Self::default() }
    }

    pub fn hyperparameters<'a>(
        name: &str,
        settings: impl Iterator<Item = (&'a String, &'a serde_json::Value)>,
    ) -> Self {
        const DT_FLOAT: i32 = 1;
        let setting = |value: &serde_json::Value| Setting {
            number_value: value.as_f64(),
            string_value: value.as_str().map(str::to_owned),
            bool_value: value.as_bool(),
        };
        let hparams = settings.map(|(name, value)| (name.clone(), setting(value))).collect();
        let session_start_info = Some(SessionStartInfo { hparams, group_name: name.to_owned() });
        let plugin_data = Some(PluginData {
            plugin_name: "hparams".into(),
            content: Some(HParamsPluginData { session_start_info }),
        });
        Self {
            tag: "_hparams_/session_start_info".into(),
            // TensorBoard's fast loader skips a value that has only metadata.
            tensor: Some(TensorProto { dtype: DT_FLOAT, float_val: vec![0.0] }.into()),
            metadata: Some(SummaryMetadata { plugin_data }.into()),
            ..Self::default()
        }
    }
}
