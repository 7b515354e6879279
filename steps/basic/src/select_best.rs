use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use engine_core::numbers::rounded;
use engine_core::{Any, Config, Context, Error, Point, Result, ResultExt, Scores, Step, Sweep, brief};
use engine_workspace::OrCannot;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const LOWER_IS_BETTER: [&str; 7] = ["loss", "error", "mae", "mse", "rmse", "perplexity", "bits"];
const HIGHER_IS_BETTER: [&str; 9] =
    ["accuracy", "acc", "auc", "dice", "f1", "iou", "precision", "r2", "recall"];

type Settings = BTreeMap<String, Value>;
type Metrics = BTreeMap<String, f64>;

/// Ranks the points of a sweep by a metric.
///
/// It writes the winner's settings to `best.json`, its metrics to `metrics.json`, and every point,
/// failed ones too, to `ranking.json`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SelectBest {
    /// The swept step whose `metrics.json` is compared.
    from: Sweep,
    /// The name of the metric.
    metric: String,
    /// Whether lower is better. The usual metrics need not say.
    minimize: Option<bool>,
    /// The axes whose points count as one, by their mean and standard deviation. The default is any `fold`.
    average_over: Option<Vec<String>>,
    /// Another step of the sweep, such as the model. Its files at the winning point join the result,
    /// so that a reference to this step is that model.
    keep: Option<Sweep>,
}

/// The points that differ only on the averaged axes.
#[derive(Serialize)]
struct Candidate {
    settings: Settings,
    #[serde(skip_serializing_if = "Metrics::is_empty")]
    metrics: Metrics,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<String>,
}

impl Config for SelectBest {
    const NAME: &str = "select_best";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        self.minimizes().map(drop)
    }
}

impl Step for SelectBest {
    type Output = Any;

    fn check(&self) -> Result<()> {
        if self.from.facts::<Scores>().is_some_and(|facts| facts.is_test_by_default) {
            let error = Error::new(
                "this step scores the test split, and a winner that is chosen there scores too well",
            );
            return Err(error
                .hint(r#"give it `"split": "validation"`, or write out `"split": "test"` if that is meant"#)
                .at("from"));
        }
        let axes = self.from.axes();
        match self.average_over.iter().flatten().enumerate().find(|(_, axis)| !axes.contains(axis)) {
            Some((index, axis)) => Err(Error::unknown("axis", axis, axes).at(index).at("average_over")),
            None => Ok(()),
        }
    }

    fn run(&self, context: &Context) -> Result<()> {
        let (mut ranked, failed): (Vec<_>, Vec<_>) =
            self.candidates()?.into_iter().partition(|it| it.failure.is_none());
        for Candidate { settings, failure, .. } in &failed {
            context.notice(format!(
                "left out {}: {}",
                describe(settings),
                failure.as_deref().unwrap_or_default()
            ));
        }
        let sign = if self.minimizes()? { 1.0 } else { -1.0 };
        ranked.sort_by(|a, b| (sign * a.metrics[&self.metric]).total_cmp(&(sign * b.metrics[&self.metric])));
        let best = ranked.first().ok_or_else(|| Error::new("no point of the sweep succeeded").at("from"))?;
        let spread = best
            .metrics
            .get(&format!("{}_std", self.metric))
            .map(|spread| format!(" ± {}", rounded(*spread)));
        let (name, value) = (&self.metric, rounded(best.metrics[&self.metric]));
        context.notice(format!(
            "{name} is {value}{} at {}",
            spread.unwrap_or_default(),
            describe(&best.settings)
        ));
        if let Some(keep) = &self.keep {
            copy_files(context, kept_result(keep, &best.settings).at("keep")?)?;
        }
        context.write_json("best.json", &best.settings)?;
        context.write_json("metrics.json", &best.metrics)?;
        context.write_json("ranking.json", &BTreeMap::from([("ranked", &ranked), ("failed", &failed)]))
    }
}

impl SelectBest {
    fn minimizes(&self) -> Result<bool> {
        let is_among = |known: &[&str]| {
            self.metric.split(|c: char| !c.is_alphanumeric()).any(|word| known.contains(&word))
        };
        match (self.minimize, is_among(&LOWER_IS_BETTER), is_among(&HIGHER_IS_BETTER)) {
            (Some(minimize), ..) => Ok(minimize),
            (None, lower, higher) if lower != higher => Ok(lower),
            _ => {
                let error = Error::new(format!("cannot tell whether a lower `{}` is better", self.metric));
                let near =
                    engine_core::near_miss(&self.metric, LOWER_IS_BETTER.iter().chain(&HIGHER_IS_BETTER));
                let question =
                    near.map(|near| format!("did you mean `{near}`? Otherwise ")).unwrap_or_default();
                Err(error.at("metric").hint(format!("{question}set `minimize` to true or false")))
            }
        }
    }

    fn candidates(&self) -> Result<Vec<Candidate>> {
        let is_averaged = |axis: &String| match &self.average_over {
            Some(axes) => axes.contains(axis),
            None => axis.split('.').any(|name| name == "fold"),
        };
        let mut groups: Vec<(Settings, Vec<Result<Metrics, String>>)> = Vec::new();
        let (mut positions, mut averaged) = (BTreeMap::new(), BTreeMap::<usize, BTreeSet<String>>::new());
        for point in self.from.points() {
            let mut settings = point.settings.clone();
            settings.retain(|axis, _| !is_averaged(axis));
            let position = *positions.entry(serde_json::to_string(&settings)?).or_insert(groups.len());
            if position == groups.len() {
                groups.push((settings, Vec::new()));
            }
            groups[position].1.push(metrics_of(point));
            let over: Vec<_> = point.settings.iter().filter(|(axis, _)| is_averaged(axis)).collect();
            averaged.entry(position).or_default().insert(serde_json::to_string(&over)?);
        }
        if averaged.values().any(|over| Some(over) != averaged.get(&0)) {
            let error =
                Error::new("the settings would be averaged over different folds, so they cannot be compared");
            return Err(error.hint("sweep the averaged field in full, outside the sample").at("from"));
        }
        let all = || groups.iter().flat_map(|(_, points)| points.iter().flatten());
        if let Some(first) = all().next().filter(|_| !all().any(|metrics| metrics.contains_key(&self.metric)))
        {
            return Err(Error::unknown("metric", &self.metric, first.keys()).at("metric"));
        }
        // A mean over only the folds that succeeded would not be comparable.
        let candidate = |(settings, points): (Settings, Vec<_>)| match points
            .into_iter()
            .collect::<Result<Vec<_>, _>>()
            .map(summarize)
        {
            Ok(metrics) if metrics.contains_key(&self.metric) => {
                Candidate { settings, metrics, failure: None }
            }
            other => {
                let failure =
                    other.err().unwrap_or_else(|| format!("it has no number for `{}`", self.metric));
                Candidate { settings, metrics: Metrics::new(), failure: Some(failure) }
            }
        };
        Ok(groups.into_iter().map(candidate).collect())
    }
}

fn metrics_of(point: &Point) -> Result<Metrics, String> {
    engine_core::read_metrics(point.result.as_ref()?)
        .ok_or_else(|| "it has no readable `metrics.json`".to_owned())
}

/// The mean of each metric that all points have and, if there are several, its sample standard deviation.
fn summarize(points: Vec<Metrics>) -> Metrics {
    let (mut summary, count) = (Metrics::new(), points.len() as f64);
    for name in points[0].keys() {
        let Some(values) = points.iter().map(|point| point.get(name).copied()).collect::<Option<Vec<_>>>()
        else {
            continue;
        };
        let mean = values.iter().sum::<f64>() / count;
        summary.insert(name.clone(), mean);
        if points.len() > 1 {
            let squares: f64 = values.iter().map(|value| (value - mean) * (value - mean)).sum();
            summary.insert(format!("{name}_std"), (squares / (count - 1.0)).sqrt());
        }
    }
    summary
}

fn kept_result<'a>(keep: &'a Sweep, best: &Settings) -> Result<&'a Path> {
    let is_best = |point: &&Point| point.settings.iter().all(|(axis, value)| best.get(axis) == Some(value));
    let point = keep.points().iter().find(is_best).ok_or_else(|| {
        Error::new("this step has no single result at the best point")
            .hint("it varies on an axis that is averaged or not in `from`")
    })?;
    point
        .result
        .as_deref()
        .map_err(|why| Error::new(format!("this step has no result at the best point: {why}")))
}

fn copy_files(context: &Context, result: &Path) -> Result<()> {
    let is_ours = |name: &str| ["best.json", "metrics.json", "ranking.json"].contains(&name);
    for file in context.list(result)?.files.iter().filter(|file| !is_ours(&file.name)) {
        let to = context.output().join(&file.name);
        fs::create_dir_all(to.parent().unwrap_or(context.output()))
            .and_then(|()| fs::copy(&file.path, &to))
            .or_cannot("copy", &file.path)?;
    }
    Ok(())
}

fn describe(settings: &Settings) -> String {
    let settings: Vec<_> = settings.iter().map(|(axis, value)| format!("{axis}={}", brief(value))).collect();
    if settings.is_empty() { "the only setting".to_owned() } else { settings.join(", ") }
}
