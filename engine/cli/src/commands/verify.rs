use std::process::ExitCode;

use engine_core::{Engine, Error, RunOptions};
use engine_workspace::{Depth, Health};
use serde_json::json;

use crate::address::{self, Record, Selection};
use crate::failure::{FAILED, Failure, Outcome};
use crate::output::Output;
use crate::pipeline;

/// Check results against their digests, or compute them again and compare the bytes
#[derive(clap::Args)]
pub(crate) struct Verify {
    /// Results or runs [default: everything in the workspace]
    results: Vec<String>,
    /// Compute them again, leaving what is stored as it is
    #[arg(long, requires = "results")]
    rerun: bool,
}

/// How many things were checked, and what is wrong with which.
#[derive(Default)]
struct Findings {
    checked: usize,
    problems: Vec<(String, String)>,
}

impl Verify {
    pub fn execute(self, engine: &Engine, output: Output) -> Outcome {
        let workspace = &engine.workspace;
        let mut findings = Findings::default();
        if self.results.is_empty() {
            let audit = workspace.audit()?;
            findings.checked = audit.results;
            findings.problems =
                audit.damage.into_iter().map(|(path, why)| (path.display().to_string(), why)).collect();
        }
        for name in &self.results {
            let selection = match Record::named(workspace, name)? {
                Some(record) => Selection { chosen: (0..record.steps.len()).collect(), record },
                None => address::select(workspace, name)?,
            };
            if self.rerun {
                rerun(engine, &selection, &mut findings)
            } else {
                check(engine, &selection, &mut findings)
            }?;
        }
        let Findings { checked, problems } = &findings;
        let json = || {
            let problems: Vec<_> =
                problems.iter().map(|(what, why)| json!({"what": what, "why": why})).collect();
            json!({"ok": problems.is_empty(), "checked": checked, "problems": problems})
        };
        output.print(json, || {
            let lines: String = problems.iter().map(|(what, why)| format!("{what}: {why}\n")).collect();
            let verdict = match (self.rerun, problems.len()) {
                (true, 0) => "the same bytes again".to_owned(),
                (true, wrong) => format!("{wrong} did not repeat"),
                (false, 0) => "all sound".to_owned(),
                (false, wrong) => {
                    format!("{wrong} damaged; the next run that needs a damaged result computes it again")
                }
            };
            format!("{lines}results checked: {checked}, {verdict}")
        });
        Ok(if problems.is_empty() { ExitCode::SUCCESS } else { FAILED.into() })
    }
}

fn check(
    Engine { workspace, console, .. }: &Engine,
    Selection { record, chosen }: &Selection,
    findings: &mut Findings,
) -> Result<(), Failure> {
    for step in chosen.iter().map(|index| &record.steps[*index]) {
        let Some(result) = step.result else { continue };
        if workspace.is_elsewhere(step) {
            console.line(format_args!("{}: not checked, as it is only in the shared cache", step.name));
            continue;
        }
        findings.checked += 1;
        if let Health::Damaged(why) = workspace.check(result, Depth::Content)? {
            findings.problems.push((step.name.clone(), why));
        }
    }
    Ok(())
}

fn rerun(
    engine: &Engine,
    Selection { record, chosen }: &Selection,
    findings: &mut Findings,
) -> Result<(), Failure> {
    let workspace = &engine.workspace;
    let stored: Vec<_> =
        chosen.iter().map(|index| &record.steps[*index]).filter(|step| step.result.is_some()).collect();
    let names: Vec<String> = stored.iter().map(|step| step.name.clone()).collect();
    if names.is_empty() {
        return Err(Error::new("there is no result to compare with").into());
    }
    let (source, plan) = pipeline::plan(engine, &record.run.invocation, &names)?;
    for step in &stored {
        let changes = step.key.map(|key| plan.changed_dependencies(&step.name, key)).unwrap_or_default();
        if plan.id(&step.name) == Some(&step.id) && changes.is_empty() {
            continue;
        }
        let error = Error::new(format!(
            "the pipeline or its inputs no longer describe `{}` as it was computed",
            step.name
        ));
        return Err(error
            .hint(changes.first().map_or("`engine status` shows what changed", String::as_str))
            .into());
    }
    let options = RunOptions { force: names, compare_only: true, ..RunOptions::default() };
    let report = super::run::run(engine, &source, plan, &options)?;
    for old in stored {
        let new = report.steps.iter().find(|step| step.name == old.name).expect("it was asked for");
        findings.checked += 1;
        let why = match old.result.zip(new.result) {
            Some((old, new)) if old == new => continue,
            Some(_) if old.key.map(|key| workspace.config_key(key)) != new.key => {
                "a step that it needs gave other bytes".to_owned()
            }
            Some((old, new)) => match workspace.manifest(old) {
                Ok(manifest) => manifest.differences(&workspace.manifest(new)?).join(", "),
                Err(_) => "it gave other bytes than the result that was removed".to_owned(),
            },
            None => new.error.clone().unwrap_or_else(|| format!("it was {}", new.status)),
        };
        let excuse = if old.deterministic { "" } else { " (it is declared nondeterministic)" };
        findings.problems.push((old.name.clone(), format!("{why}{excuse}")));
    }
    // A check must not become the latest run.
    workspace.remove_run(&report.run)?;
    Ok(())
}
