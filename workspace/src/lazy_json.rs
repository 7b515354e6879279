use std::ops::Deref;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// JSON that stays text until it is looked into. As trees, the configs of a large run are most of its memory.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LazyJson {
    text: Box<RawValue>,
    #[serde(skip)]
    value: OnceLock<Box<Value>>,
}

impl From<Box<RawValue>> for LazyJson {
    fn from(text: Box<RawValue>) -> Self {
        LazyJson { text, value: OnceLock::new() }
    }
}

impl Deref for LazyJson {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.value.get_or_init(|| serde_json::from_str(self.text.get()).unwrap_or_default())
    }
}
