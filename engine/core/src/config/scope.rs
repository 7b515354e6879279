//! What a parse in progress knows. It is thread-local because `Deserialize` takes no context.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use serde_json::{Map, Value};

use super::link::Link;
use crate::source::get_field;
use crate::{Error, Registry, Result};

pub(super) struct Scope {
    pub registry: Registry,
    /// The field being read.
    pub field: Vec<String>,
    /// Weak, so that links made for an alternative that was then discarded disappear.
    pub links: Vec<Weak<Link>>,
    /// The links that stand for values, which nothing else keeps alive.
    pub awaited: Vec<Arc<Link>>,
    /// What stands in for each flattened field of the part being read.
    pub stand_ins: Option<Arc<Map<String, Value>>>,
    /// The whole config.
    pub root: Arc<Value>,
    /// An error on its way through serde, which carries only text.
    pub in_transit: Option<Error>,
}

thread_local! {
    static SCOPE: RefCell<Option<Scope>> = const { RefCell::new(None) };
}

/// Calls `action` on the current scope, if there is one. It must not parse.
pub(super) fn with<T>(action: impl FnOnce(&mut Scope) -> T) -> Option<T> {
    SCOPE.with_borrow_mut(|scope| scope.as_mut().map(action))
}

/// Lets `read` parse a whole config, and returns what it made with every link in it.
pub(crate) fn parse_root<T>(
    registry: &Registry,
    root: &Arc<Value>,
    read: impl FnOnce(&Value) -> Result<T>,
) -> Result<(T, Vec<Arc<Link>>)> {
    let scope = Scope {
        registry: registry.clone(),
        field: Vec::new(),
        links: Vec::new(),
        awaited: Vec::new(),
        stand_ins: None,
        root: root.clone(),
        in_transit: None,
    };
    let outer = SCOPE.replace(Some(scope));
    let parsed = read(root);
    let scope = SCOPE.replace(outer).expect("the scope was set above");
    Ok((parsed?, scope.links.iter().filter_map(Weak::upgrade).collect()))
}

/// Runs `read` one field further in.
pub(super) fn inside<T>(name: &str, read: impl FnOnce() -> T) -> T {
    with(|scope| scope.field.push(name.to_owned()));
    let value = read();
    with(|scope| scope.field.pop());
    value
}

/// Runs `read` with the stand-ins of another part.
pub(super) fn with_stand_ins<T>(stand_ins: Option<Arc<Map<String, Value>>>, read: impl FnOnce() -> T) -> T {
    let outer = with(|scope| std::mem::replace(&mut scope.stand_ins, stand_ins)).flatten();
    let value = read();
    with(|scope| scope.stand_ins = outer);
    value
}

pub(super) fn field() -> Vec<String> {
    with(|scope| scope.field.clone()).unwrap_or_default()
}

/// The field at which `value`, which is being read, is written.
///
/// Serde reads flattened fields from a buffer, out of our sight, so then the value is searched for.
pub(super) fn field_of(value: &Value) -> Vec<String> {
    let field = with(|scope| {
        let is_there = get_field(&scope.root, &scope.field) == Some(value);
        if is_there { None } else { search(&scope.root, value) }.unwrap_or_else(|| scope.field.clone())
    });
    field.unwrap_or_default()
}

fn search(root: &Value, wanted: &Value) -> Option<Vec<String>> {
    let within = |name: String, inner| Some([vec![name], search(inner, wanted)?].concat());
    match root {
        _ if root == wanted => Some(Vec::new()),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| within(index.to_string(), item))
        }
        Value::Object(fields) => fields.iter().find_map(|(name, inner)| within(name.clone(), inner)),
        _ => None,
    }
}

/// Whether a field read so far holds a stand-in for a value from another result.
pub(super) fn has_stand_ins() -> bool {
    with(|scope| !scope.awaited.is_empty()).unwrap_or(false)
}
