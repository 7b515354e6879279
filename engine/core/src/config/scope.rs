//! What a parse in progress knows. It is thread-local because `Deserialize` takes no context.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::link::Link;
use crate::{Error, Registry, Result};

pub(super) struct Scope {
    pub registry: Registry,
    /// The field being read.
    pub field: Vec<String>,
    /// Weak, so that links made for an alternative that was then discarded disappear.
    pub links: Vec<Weak<Link>>,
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

/// Parses a whole config, and returns it with every link in it.
pub(crate) fn parse_root<T: DeserializeOwned>(
    registry: &Registry,
    value: &Value,
) -> Result<(T, Vec<Arc<Link>>)> {
    let scope = Scope { registry: registry.clone(), field: Vec::new(), links: Vec::new(), in_transit: None };
    let outer = SCOPE.replace(Some(scope));
    let parsed = super::parse(value);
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

pub(super) fn field() -> Vec<String> {
    with(|scope| scope.field.clone()).unwrap_or_default()
}
