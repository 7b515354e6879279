use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;

use engine_workspace::{Digest, Snapshot, Status, StepRecord};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::grid::Variant;
use super::options::Instance;
use super::{expand, template};
use crate::config::{Link, Use};
use crate::identity::{self, View};
use crate::{Error, Result};

/// One step, at one point of the sweeps above it.
pub(crate) struct Node {
    /// With its point.
    pub name: String,
    /// As it is in the file.
    pub step_name: String,
    pub point: BTreeMap<String, Value>,
    pub variant: Variant,
    pub instance: Instance,
    /// What each of the instance's links points at.
    pub bindings: Vec<Binding>,
    /// The nodes that must end first, in ascending order.
    pub needs: Vec<usize>,
    pub id: String,
    /// Everything that the ID counts.
    pub counted: Box<RawValue>,
    /// If it [awaits values](Self::awaits_values): the same with those in place, or until then their references.
    with_values: Mutex<Option<Box<RawValue>>>,
}

pub(crate) enum Binding {
    Unresolved,
    /// A file or folder. It has no snapshot until the pipeline has passed its checks.
    Path {
        path: PathBuf,
        snapshot: Option<Snapshot>,
        is_download: bool,
    },
    Node(usize),
    /// All the nodes of one step.
    Points(Range<usize>),
    /// A result of an earlier run.
    Earlier {
        id: String,
        result: Digest,
    },
}

fn needs_of(bindings: &[Binding]) -> Vec<usize> {
    let needed = |binding: &Binding| match binding {
        Binding::Node(node) => *node..*node + 1,
        Binding::Points(nodes) => nodes.clone(),
        _ => 0..0,
    };
    let mut needs: Vec<usize> = bindings.iter().flat_map(needed).collect();
    needs.sort_unstable();
    needs.dedup();
    needs
}

impl Node {
    pub(super) fn new(
        step: &str,
        point: BTreeMap<String, Value>,
        variant: Variant,
        bindings: Vec<Binding>,
        instance: Instance,
    ) -> Self {
        let (name, step_name) = (expand::node_name(step, &point), step.to_owned());
        Node {
            name,
            step_name,
            point,
            variant,
            instance,
            needs: needs_of(&bindings),
            bindings,
            id: String::new(),
            counted: Box::default(),
            with_values: Mutex::default(),
        }
    }

    pub fn links(&self) -> impl Iterator<Item = (&Link, &Binding)> {
        self.instance.links.iter().map(|link| &**link).zip(&self.bindings)
    }

    pub fn is_implied(&self) -> bool {
        self.variant.owner.is_some()
    }

    /// Unbinds its links to those of the `earlier` nodes that are implied and have nothing to do.
    pub(super) fn drop_idle_needs(&mut self, earlier: &[Node]) {
        let is_idle = |node: &Node| node.is_implied() && node.instance.step.is_idle();
        for (link, binding) in self.instance.links.iter().zip(&mut self.bindings) {
            if matches!(binding, Binding::Node(need) if is_idle(&earlier[*need])) {
                *binding = Binding::Unresolved;
                let _ = (link.id.set(Value::Null), link.key.set(Value::Null));
            }
        }
        self.needs = needs_of(&self.bindings);
    }

    /// Whether the config takes values from other results, and is whole only once they are there.
    pub fn awaits_values(&self) -> bool {
        self.instance.links.iter().any(|link| link.usage == Use::Value)
    }

    /// Whether the user's `name` means this node: by its own name, or by that of its step.
    pub fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.step_name == name
    }

    /// Turns an error about this node's config into one about the pipeline.
    pub fn blame(&self, error: Error) -> Error {
        template::blame(&self.step_name, &self.variant, error)
    }

    /// Sets the ID, once every link knows what it counts as.
    pub(super) fn identify(&mut self) -> Result<()> {
        let counted = self.instance.counted(View::Id)?;
        self.counted = to_raw_value(&counted)?;
        if self.awaits_values() {
            self.with_values = Some(to_raw_value(&self.without_stand_ins(counted))?).into();
        }
        let version =
            self.instance.step.version().map_or("dev".to_owned(), |version| format!("{version:03}"));
        self.id = format!(
            "{}-{version}-{:.32}",
            self.instance.step.type_name(),
            Digest::of(self.counted.get().as_bytes())
        );
        Ok(())
    }

    /// Puts each reference to a value where its stand-in is, which no reader should take for a setting.
    fn without_stand_ins(&self, mut counted: Value) -> Value {
        counted.as_object_mut().and_then(|fields| fields.shift_remove("$values"));
        for link in self.instance.links.iter().filter(|link| link.usage == Use::Value) {
            if let Some(place) = counted.pointer_mut(&link.pointer()) {
                *place = link.id.get().cloned().unwrap_or_default();
            }
        }
        counted
    }

    /// Notes for its record the config that is `completed` with the values of other results.
    pub fn note_values(&self, completed: &Instance) -> Result<()> {
        *self.with_values.lock().unwrap() = Some(to_raw_value(&completed.counted(View::Id)?)?);
        Ok(())
    }

    /// Its record, before anything is known of its result.
    pub fn record(&self, status: Status, nodes: &[Node]) -> StepRecord {
        let (step, with_values) = (&self.instance.step, self.with_values.lock().unwrap().clone());
        StepRecord {
            name: self.name.clone(),
            id: self.id.clone(),
            kind: step.kind().to_owned(),
            status,
            key: None,
            result: None,
            is_remote: false,
            remote_metrics: None,
            seconds: 0.0,
            error: None,
            counters: step.counters().iter().map(|name| (name.to_string(), 0)).collect(),
            needs: self.needs.iter().map(|need| nodes[*need].name.clone()).collect(),
            deterministic: step.deterministic(),
            counted: with_values.is_some().then(|| self.counted.clone().into()),
            config: with_values.unwrap_or_else(|| self.counted.clone()).into(),
            metadata: self.instance.options.step_metadata.clone(),
        }
    }
}

impl Instance {
    /// Everything that counts in the ID or the key.
    pub fn counted(&self, view: View) -> Result<Value> {
        let mut counted = identity::tree_with(view, || self.step.written(view))?;
        if !counted.is_object() {
            return Err(Error::new("a step cannot be `WATCH_ONLY`; make it uncacheable instead"));
        }
        if !self.options.step_extra_dependencies.is_empty() {
            counted["step_extra_dependencies"] = identity::tree(&self.options.step_extra_dependencies, view)?;
        }
        for link in self.links.iter().filter(|link| link.usage == Use::Value) {
            counted["$values"][link.field.join(".")] = link.id.get().cloned().unwrap_or_default();
        }
        Ok(counted)
    }
}
