//! Finding what each link points at: first what is cheap to check, then what it counts as in the ID.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Component, Path, PathBuf};

use engine_workspace::{Digest, Snapshot, StepRecord};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Binding, Engine, Instance, Node};
use crate::config::{Link, Reference, Target, Use};
use crate::remote::Remotes;
use crate::step::Facts;
use crate::{Any, Error, Kind, Result, ResultExt, Source, near_miss};

pub(super) struct Binder<'a> {
    engine: &'a Engine,
    source: &'a Source,
    remotes: Remotes<'a>,
    facts: Vec<Option<Facts>>,
    snapshots: HashMap<PathBuf, Snapshot>,
    earlier_runs: HashMap<String, Vec<StepRecord>>,
}

impl<'a> Binder<'a> {
    pub fn new(engine: &'a Engine, source: &'a Source) -> Self {
        let remotes = Remotes::new(engine, &source.path());
        Binder {
            engine,
            source,
            remotes,
            facts: Vec::new(),
            snapshots: HashMap::new(),
            earlier_runs: HashMap::new(),
        }
    }

    /// Checks a node against the `earlier` ones. Only one that `is_wanted` must have its files.
    pub fn check(&mut self, node: &mut Node, earlier: &[Node], is_wanted: bool) -> Result<()> {
        for (link, binding) in node.instance.links.iter().zip(&mut node.bindings) {
            let mut check = || match (&link.target, &*binding) {
                (Target::Step(reference), Binding::Node(need)) => {
                    self.facts[*need]
                        .clone()
                        .filter(|_| reference.key.is_none())
                        .map(|facts| link.facts.set(facts));
                    check_reference(link, reference, earlier[*need].instance.step.kind())
                }
                (Target::Step(reference @ Reference { run: Some(run), .. }), _) if is_wanted => {
                    self.find_earlier(link, reference, run).map(|found| *binding = found)
                }
                (Target::Path(written), _) => {
                    let field = node.variant.place(&node.step_name, &link.field, false);
                    let path = std::path::absolute(self.source.base(&field).join(written))?;
                    if link.usage == Use::FileIfAny && !path.is_file() {
                        return Ok(());
                    } else if is_wanted && !path.try_exists().unwrap_or(true) {
                        return Err(missing_file(written, &path));
                    }
                    let _ = link.path.set(path.clone());
                    *binding = Binding::Path { path, snapshot: None, is_download: false };
                    Ok(())
                }
                (Target::Step(_), Binding::Points(needs)) => {
                    self.facts[needs.start].clone().map(|facts| link.facts.set(facts));
                    let _ = link.axes.set(
                        earlier[needs.clone()].iter().flat_map(|need| need.point.keys().cloned()).collect(),
                    );
                    Ok(())
                }
                (Target::Remote(remote), _) => self.remotes.check(remote),
                (Target::Detached, _) => Err(Error::unknown("field", "$content", ["ref", "url"])),
                (Target::Step(_), _) => Ok(()),
            };
            check().map_err(|error| error.under(&link.field))?;
        }
        let is_whole = !node.awaits_values();
        if is_whole {
            node.instance.step.check()?;
        }
        self.facts.push(is_whole.then(|| node.instance.step.facts()).flatten());
        Ok(())
    }

    /// Fetches and hashes a node's inputs, and gives it its ID.
    pub fn identify(&mut self, node: &mut Node, earlier: &[Node]) -> Result<()> {
        for (link, binding) in node.instance.links.iter().zip(&mut node.bindings) {
            self.identify_link(link, binding, earlier, &node.instance)
                .map_err(|error| error.under(&link.field))?;
        }
        node.identify()
    }

    fn identify_link(
        &mut self,
        link: &Link,
        binding: &mut Binding,
        earlier: &[Node],
        instance: &Instance,
    ) -> Result<()> {
        if let Target::Remote(remote) = &link.target {
            *binding = Binding::Path { path: self.remotes.fetch(remote)?, snapshot: None, is_download: true };
        }
        let reference = |id: &str| match &link.target {
            Target::Step(Reference { key: Some(key), .. }) => json!({"$ref": id, "key": key}),
            _ => json!({"$ref": id}),
        };
        let id = match binding {
            Binding::Unresolved => return Ok(()),
            Binding::Node(need) => reference(&earlier[*need].id),
            Binding::Earlier { id, .. } => reference(id),
            Binding::Points(needs) => earlier[needs.clone()]
                .iter()
                .map(|need| json!({"$ref": need.id, "point": need.point}))
                .collect(),
            Binding::Path { path, snapshot, .. } => {
                let taken = match self.snapshots.entry(path.clone()) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => *new.insert(self.engine.workspace.snapshot(path)?),
                };
                *snapshot = Some(taken);
                let identity = instance
                    .with_run_bits(content(taken.content, taken.is_file.then_some(path)), taken.run_bits);
                let _ = (link.path.set(path.clone()), link.key.set(identity.clone()));
                identity
            }
        };
        let _ = link.id.set(id);
        Ok(())
    }

    fn find_earlier(&mut self, link: &Link, reference: &Reference, run: &str) -> Result<Binding> {
        let workspace = &self.engine.workspace;
        if !self.earlier_runs.contains_key(run) {
            let Some(summary) = workspace.run(run).at("run")? else {
                return Err(Error::unknown("run", run, workspace.run_names()?).at("run"));
            };
            self.earlier_runs.insert(run.to_owned(), workspace.steps(&summary)?);
        }
        let steps = &self.earlier_runs[run];
        let Some(step) = steps.iter().find(|step| step.name == reference.step) else {
            let error = Error::unknown("step", &reference.step, steps.iter().map(|step| &step.name));
            return Err(error.context(format!("in the run `{run}`")).at("ref"));
        };
        let Some(result) = step.result.filter(|_| step.error.is_none()) else {
            let (name, status) = (&step.name, step.status);
            let why = match &step.error {
                Some(error) if status == engine_workspace::Status::Failed => format!("it failed: {error}"),
                _ => format!("it is {status}"),
            };
            return Err(Error::new(format!("`{name}` has no result in the run `{run}`: {why}")));
        };
        check_reference(link, reference, &step.kind)?;
        workspace.fetch(step)?;
        workspace.claim(engine_workspace::Area::Results, result);
        Ok(Binding::Earlier { id: step.id.clone(), result })
    }
}

/// What content counts as. Readers choose a format by the extension of a `file`, so that counts too.
pub(crate) fn content(digest: Digest, file: Option<&Path>) -> Value {
    match file {
        Some(file) => json!({"$content": digest, "extension": extension(file)}),
        None => json!({"$content": digest}),
    }
}

impl Instance {
    /// Adds to what an input's [`content`] counts as which of its files may be run, if the step could run them.
    pub fn with_run_bits(&self, mut identity: Value, run_bits: Option<impl Serialize>) -> Value {
        if let Some(run_bits) = run_bits.filter(|_| self.step.surroundings().is_some()) {
            identity["run_bits"] = json!(run_bits);
        }
        identity
    }
}

/// All of an input file's name that counts in the ID: `csv` for `a.CSV`, and `csv.gz` for `a.csv.gz`.
pub fn extension(file: &Path) -> String {
    let last = |path: &Path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let (outer, inner) = (last(file), last(&file.with_extension("")));
    let is_compressed = ["gz", "zst", "bz2", "xz"].contains(&outer.as_str());
    if is_compressed && !inner.is_empty() { format!("{inner}.{outer}") } else { outer }
}

/// A `key` as the name of something inside a folder, with `/`.
pub(crate) fn picked_name(key: &str) -> Result<String> {
    let names =
        Path::new(key).components().filter(|part| *part != Component::CurDir).map(|part| match part {
            Component::Normal(name) => Ok(name.to_string_lossy()),
            _ => Err(Error::new(format!("`{key}` points outside its folder")).at("key")),
        });
    Ok(names.collect::<Result<Vec<_>>>()?.join("/"))
}

fn check_reference(link: &Link, reference: &Reference, given: &str) -> Result<()> {
    match reference.key_text() {
        Some(key) => picked_name(&key).map(drop),
        None if given == link.kind || [given, link.kind].contains(&Any::NAME) => Ok(()),
        None => Err(Error::new(format!(
            "expected a {}, but the step `{}` gives a {given}",
            link.kind, reference.step
        ))),
    }
}

/// The error for a `path` that does not exist, with the near miss of how it is `written`.
pub fn missing_file(written: &str, path: &Path) -> Error {
    let error = Error::new(format!("`{written}` does not exist"));
    let suggestion = || {
        let absent = path.ancestors().take_while(|ancestor| !ancestor.exists()).last()?;
        let siblings = std::fs::read_dir(absent.parent()?)
            .ok()?
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        let name = absent.file_name()?.to_str()?;
        let (start, near) = (written.rfind(name)?, near_miss(name, siblings)?);
        Some(format!("did you mean `{}{near}{}`?", &written[..start], &written[start + name.len()..]))
    };
    error.hint(suggestion().unwrap_or_else(|| format!("looked for `{}`", path.display())))
}
