//! What a run would do, found without running or recording anything.

use engine_workspace::{Depth, Status, StepRecord};

use super::ending::Ending;
use super::explain::History;
use super::lookup::{Finder, Lookup};
use super::resolve::{Resolved, resolve};
use crate::plan::{Node, select};
use crate::{Plan, Result};

/// What would become of one step.
pub struct Forecast {
    /// Its record. The status is `pending` if it has to run, or may have to.
    pub step: StepRecord,
    /// Whether its result is kept for later runs.
    pub is_cacheable: bool,
    /// Why it is not simply cached.
    pub reasons: Vec<String>,
    /// What the step [says about itself](crate::Step::describe), if that was asked for.
    pub description: Option<String>,
}

impl Plan {
    /// Foresees a run with these steps forced, and asks pending steps to `describe` themselves.
    ///
    /// A step that cannot even do that would fail, and is foreseen so.
    pub fn forecast(self, force: &[String], describe: bool) -> Result<Vec<Forecast>> {
        let forced = select(&self.nodes, force)?;
        let finder = Finder::new(&self, None);
        let mut history = History::new(&self, &finder);
        let mut endings: Vec<Option<Ending>> = self.nodes.iter().map(|_| None).collect();
        let mut forecasts = Vec::new();
        for &index in &self.wanted {
            let node = &self.nodes[index];
            let (mut ending, mut reasons, resolved) =
                self.foresee(node, forced[index], &endings, &finder, &mut history)?;
            let reads_remote = node
                .needs
                .iter()
                .filter_map(|need| endings[*need].as_ref())
                .any(|need| need.remote.is_some());
            let lacks_implied =
                resolved.is_none() && node.needs.iter().any(|need| self.nodes[*need].is_implied());
            let whole = resolved.as_ref().map(|resolved| resolved.instance(node));
            let described = whole
                .or((!node.awaits_values()).then_some(&node.instance))
                .filter(|_| describe && ending.status == Status::Pending && !reads_remote && !lacks_implied)
                .map_or(Ok(None), |instance| instance.step.describe(&self.engine.registry));
            let description = described.unwrap_or_else(|error| {
                (ending, reasons) = (Ending::failed(ending.key, error), Vec::new());
                None
            });
            reasons.extend(ending.error.as_ref().map(ToString::to_string));
            reasons.extend(self.uncertain_needs(node));
            let (step, is_cacheable) = (ending.record(node, &self.nodes), node.instance.cacheable());
            forecasts.push(Forecast { step, is_cacheable, reasons, description });
            endings[index] = Some(ending);
        }
        Ok(forecasts)
    }

    fn foresee(
        &self,
        node: &Node,
        is_forced: bool,
        endings: &[Option<Ending>],
        finder: &Finder,
        history: &mut History,
    ) -> Result<(Ending, Vec<String>, Option<Resolved>)> {
        let is_pending =
            |need: &&usize| endings[**need].as_ref().is_some_and(|ending| ending.status == Status::Pending);
        let awaited =
            Vec::from_iter(node.needs.iter().filter(is_pending).map(|need| &self.nodes[*need].name));
        if !awaited.is_empty() {
            let mut reasons =
                if is_forced { vec!["forced".to_owned()] } else { history.changes(node, None)? };
            if reasons.is_empty() {
                let awaited = crate::first_names(awaited, 1);
                reasons.push(format!("follows {awaited}, and runs only if that gives new bytes"));
            }
            return Ok((Ending::new(Status::Pending, None), reasons, None));
        } else if let Some(ending) = Ending::for_lack(node, endings) {
            return Ok((ending, vec!["a step that it needs fails".to_owned()], None));
        }
        let resolved = match resolve(self, node, endings) {
            Ok(resolved) => resolved,
            Err(error) => return Ok((Ending::failed(None, error), Vec::new(), None)),
        };
        let workspace = &self.engine.workspace;
        let reasons = match finder.here(&resolved, Depth::Stamps)? {
            _ if is_forced => vec!["forced".to_owned()],
            _ if !resolved.instance(node).cacheable() => vec!["it is never cached".to_owned()],
            Lookup::Hit(ending) => return Ok((*ending, Vec::new(), None)),
            lookup => match (finder.shared(node, &resolved), lookup) {
                (Some((key, outcome, manifest)), _) => {
                    let ending = Ending::remote(workspace, key, outcome, manifest);
                    return Ok((ending, vec!["in the shared cache".to_owned()], None));
                }
                (None, Lookup::Damaged(why)) => vec![format!("its stored result is damaged: {why}")],
                (None, _) => history.why_missing(node, &resolved)?,
            },
        };
        Ok((Ending::new(Status::Pending, Some(resolved.key)), reasons, Some(resolved)))
    }

    /// Says so where a node's key follows bytes that its ID does not settle.
    fn uncertain_needs(&self, node: &Node) -> Option<String> {
        let mut needs = node.needs.iter().map(|need| &self.nodes[*need]).filter(|need| !need.is_implied());
        let need = needs.find(|need| !need.instance.step.deterministic() || !need.instance.cacheable())?;
        let nature = if need.instance.cacheable() { "nondeterministic" } else { "never cached" };
        Some(format!("depends on what `{}` really produces, which is {nature}", need.name))
    }
}
