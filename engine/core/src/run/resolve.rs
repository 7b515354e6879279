//! From a node and the results before it to its key.

use std::sync::{Arc, OnceLock};

use engine_workspace::{Depth, Digest, Health, Stored, Workspace};
use serde_json::{Value, json};

use super::ending::Ending;
use super::values;
use crate::config::{Link, Point, Reference, Target, Use};
use crate::dependencies::Surroundings;
use crate::identity::{self, View};
use crate::plan::{Binding, Instance, Node, content, picked_name};
use crate::{Error, Plan, Result};

/// A node whose inputs are all there.
pub(super) struct Resolved {
    pub key: Digest,
    /// The config with the values that it takes from other results, if it takes any.
    completed: Option<Instance>,
    /// The results that it reads.
    pub reads: Vec<Digest>,
    /// Where its programs are found, if it reports dependencies. The key of its outcome then counts those too.
    pub surroundings: Option<Surroundings>,
}

impl Resolved {
    pub fn instance<'a>(&'a self, node: &'a Node) -> &'a Instance {
        self.completed.as_ref().unwrap_or(&node.instance)
    }
}

/// Points a node's links at the results that they name.
pub(super) fn resolve(plan: &Plan, node: &Node, endings: &[Option<Ending>]) -> Result<Resolved> {
    let mut reads = Vec::new();
    let mut written = None;
    for (link, binding) in node.links() {
        let Target::Step(reference) = &link.target else { continue };
        let mut follow = || {
            let earlier;
            let stored = match binding {
                Binding::Node(need) => {
                    endings[*need].as_ref().and_then(Ending::success).expect("needs end first")
                }
                Binding::Earlier { result, .. } => {
                    earlier = load_earlier(&plan.engine.workspace, link, *result, Depth::Stamps)?;
                    &earlier
                }
                Binding::Points(needs) => {
                    let needs = needs.clone().map(|need| (&plan.nodes[need], endings[need].as_ref()));
                    return gather(link, needs, &mut reads);
                }
                // It implied a step that has nothing to do.
                Binding::Unresolved => return Ok(()),
                Binding::Path { .. } => unreachable!("a reference is bound to results"),
            };
            if link.usage == Use::Value {
                let value = values::pick(&plan.engine.workspace, stored, reference)?;
                values::put(written.get_or_insert_with(|| Value::clone(&node.variant.written)), link, value);
                return Ok(());
            }
            reads.push(stored.digest);
            point_at(&node.instance, link, reference, stored)
        };
        follow().map_err(|error: Error| error.under(&link.field))?;
    }
    let completed = written.map(|written| complete(plan, node, written)).transpose()?;
    completed.iter().try_for_each(|instance| node.note_values(instance))?;
    let instance = completed.as_ref().unwrap_or(&node.instance);
    let (key, surroundings) = (identity::digest(&instance.counted(View::Key)?), instance.surroundings());
    Ok(Resolved { key, completed, reads, surroundings })
}

pub(super) fn load_earlier(
    workspace: &Workspace,
    link: &Link,
    result: Digest,
    depth: Depth,
) -> Result<Stored> {
    let Target::Step(reference) = &link.target else { unreachable!("only a reference names a result") };
    match workspace.check(result, depth)? {
        Health::Sound(stored) => Ok(stored),
        Health::Damaged(why) => {
            let error =
                Error::new(format!("the earlier result of `{}` cannot be used: {why}", reference.step));
            Err(error.hint("run its pipeline again"))
        }
    }
}

fn point_at(instance: &Instance, link: &Link, reference: &Reference, stored: &Stored) -> Result<()> {
    let name = picked_name(&reference.key_text().unwrap_or_default())?;
    let path = if name.is_empty() { stored.path.clone() } else { stored.path.join(&name) };
    let identity = match stored.manifest.file(&name) {
        _ if name.is_empty() => content(stored.digest, None),
        Some(file) => {
            instance.with_run_bits(content(file.blake3, Some(&path)), file.executable.then_some(true))
        }
        None => {
            let unknown = || {
                Error::unknown("file", &name, stored.manifest.files.iter().map(|file| &file.name)).at("key")
            };
            content(stored.manifest.folder(&name).ok_or_else(unknown)?.digest(), None)
        }
    };
    settle(&link.path, path).and_then(|()| settle(&link.key, identity))
}

/// Sets what a link knows. A node is resolved anew if a need was reopened, but a link cannot change.
fn settle<T: Clone + PartialEq>(known: &OnceLock<T>, value: T) -> Result<()> {
    if *known.get_or_init(|| value.clone()) == value {
        return Ok(());
    }
    let error = Error::new("the result that it names was damaged, and computing it again gave other bytes");
    Err(error.hint("run the pipeline again"))
}

fn gather<'a>(
    link: &Link,
    needs: impl Iterator<Item = (&'a Node, Option<&'a Ending>)>,
    reads: &mut Vec<Digest>,
) -> Result<()> {
    let (mut points, mut identities) = (Vec::new(), Vec::new());
    for (node, ending) in needs {
        let stored = ending.and_then(Ending::success);
        // A passing fault's message may hold paths, and must not reach a result.
        let failure =
            ending.and_then(|ending| ending.lasting_cause.clone()).unwrap_or_else(|| "it failed".to_owned());
        let result = stored.map(|stored| stored.path.clone()).ok_or(failure);
        identities.push(json!({"point": node.point, "result": stored.map(|stored| stored.digest), "failure": result.as_ref().err()}));
        reads.extend(stored.map(|stored| stored.digest));
        points.push(Point { settings: node.point.clone(), result });
    }
    let _ = link.points.set(points);
    settle(&link.key, identities.into())
}

/// Parses a config again with its values in place, and carries over what its other links know.
fn complete(plan: &Plan, node: &Node, mut written: Value) -> Result<Instance> {
    identity::normalize(&mut written);
    let instance = Instance::parse(&plan.engine.registry, &written.into())?;
    let known: Vec<&Arc<Link>> = node.instance.links.iter().filter(|link| link.usage != Use::Value).collect();
    if !instance.links.iter().map(|link| &link.written).eq(known.iter().map(|link| &link.written)) {
        return Err(Error::new("a value taken from another result cannot be a reference or a path itself"));
    }
    instance.links.iter().zip(known).for_each(|(link, known)| link.learn_from(known));
    instance.step.check()?;
    Ok(instance)
}
