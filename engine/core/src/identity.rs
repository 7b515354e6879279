//! The one walk over a config that gives its ID, its key and the explanation of a change.

use std::cell::Cell;
use std::sync::OnceLock;

use engine_workspace::Digest;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::Result;

/// What a config is being serialised for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum View {
    /// For people and for stored files: every field, and no versions.
    Plain,
    /// References count as the ID of the step that they name.
    Id,
    /// References count as the digest of what was produced.
    Key,
}

/// What a part that only watches is serialised as, until [`normalize`] drops it.
pub(crate) const WATCH_ONLY: &str = "\0watch-only";

thread_local! {
    // Serde has no way to pass a context to `Serialize`.
    static VIEW: Cell<View> = const { Cell::new(View::Plain) };
}

pub(crate) fn view() -> View {
    VIEW.get()
}

/// Keeps a field out of the ID: `#[serde(serialize_with = "engine_core::outside_id")]`.
///
/// Use it only for settings that cannot change a byte of the result.
pub fn outside_id<T: Serialize, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    if view() == View::Plain { value.serialize(serializer) } else { serializer.serialize_none() }
}

/// Keeps a field in the ID and out of the key. Use it for what reaches the step only through an
/// [implied](crate::Input::implied) one, so that the step stays cached if that gives the same bytes.
pub fn outside_key<T: Serialize, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    if view() == View::Key { serializer.serialize_none() } else { value.serialize(serializer) }
}

/// Everything about `value` that counts in `view`, in a form that is equal for equal meanings.
pub(crate) fn tree(value: &impl Serialize, view: View) -> Result<Value> {
    tree_with(view, || Ok(serde_json::to_value(value)?))
}

/// [`tree`], for a value that `serialize` makes.
pub(crate) fn tree_with(view: View, serialize: impl FnOnce() -> Result<Value>) -> Result<Value> {
    let outer = VIEW.replace(view);
    let tree = serialize();
    VIEW.set(outer);
    let mut tree = tree?;
    normalize(&mut tree);
    Ok(tree)
}

pub(crate) fn digest(tree: &Value) -> Digest {
    Digest::of(&serde_json::to_vec(tree).expect("a JSON value can be written"))
}

/// Sorts keys, writes whole numbers as integers, and drops the parts that only watch.
pub(crate) fn normalize(value: &mut Value) {
    const EXACT: f64 = (1u64 << 53) as f64;
    match value {
        Value::Object(fields) => {
            fields.sort_keys();
            fields.values_mut().for_each(normalize);
        }
        Value::Array(items) => {
            items.retain(|item| item != WATCH_ONLY);
            items.iter_mut().for_each(normalize);
        }
        Value::String(text) if text == WATCH_ONLY => *value = Value::Null,
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|x| x.fract() == 0.0 && x.abs() <= EXACT) {
                *value = Value::from(whole as i64);
            }
        }
        _ => {}
    }
}

/// The version of a type that declares none: it changes whenever the program does.
pub(crate) fn binary_digest() -> Result<Digest> {
    static DIGEST: OnceLock<Result<Digest>> = OnceLock::new();
    DIGEST.get_or_init(|| Ok(Digest::of_file(&std::env::current_exe()?)?)).clone()
}
