//! A step's own `sweep`: which points it has, and the config of each.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::sync::Arc;

use engine_workspace::Digest;
use serde::Deserialize;
use serde_json::Value;

use super::budget::{Budget, MOST_STEPS, values_in};
use crate::config::parse;
use crate::identity::normalize;
use crate::source::{get_field, set_field};
use crate::{Error, Result, ResultExt};

/// The value that one point has on one axis.
#[derive(Clone)]
pub(crate) struct Setting {
    /// The dotted path, as the sweep writes it.
    pub axis: String,
    pub value: Value,
    /// The field that it sets.
    field: Vec<String>,
    /// Where in the step the axis is written, and the value's position there.
    origin: (Vec<String>, usize),
}

/// A step's config at one point of its own sweep.
#[derive(Clone)]
pub(crate) struct Variant {
    pub written: Arc<Value>,
    pub settings: Vec<Setting>,
    /// Is there if the step is implied.
    pub owner: Option<Arc<Owner>>,
}

/// The step that the user wrote, and the field in it at which the fields of an implied one stand.
pub(crate) struct Owner {
    pub step: String,
    pub variant: Variant,
    pub field: Vec<String>,
}

#[derive(Deserialize)]
struct Grid {
    grid: BTreeMap<String, Vec<Value>>,
    sample: Option<NonZeroUsize>,
    #[serde(default)]
    seed: u64,
}

impl Variant {
    /// Every point of a step. Without a sweep there is one.
    pub(super) fn all(mut written: Value, budget: &mut Budget) -> Result<Vec<Self>> {
        let Some(sweep) = written.as_object_mut().and_then(|fields| fields.shift_remove("sweep")) else {
            budget.spend(1, values_in(&written))?;
            return Ok(vec![Variant { written: written.into(), settings: Vec::new(), owner: None }]);
        };
        let is_long_form = sweep.get("grid").is_some_and(Value::is_object);
        let grid = if is_long_form {
            parse(&sweep)
        } else {
            parse(&sweep).map(|grid| Grid { grid, sample: None, seed: 0 })
        };
        let grid = grid.at("sweep")?;
        let place = |axis: &str| {
            ["sweep"]
                .into_iter()
                .chain(is_long_form.then_some("grid"))
                .chain([axis])
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        for (axis, values) in &grid.grid {
            check_param(&written, axis).map_err(|error| error.in_name().under(place(axis)))?;
            let mut seen = BTreeSet::new();
            if values.is_empty() {
                return Err(Error::new(format!("the sweep has no values for `{axis}`")).under(place(axis)));
            } else if let Some(index) = values.iter().position(|value| !seen.insert(label(value))) {
                return Err(Error::new("the sweep has this value twice").at(index).under(place(axis)));
            }
        }
        let variant = |choices: Vec<usize>| {
            let (mut written, mut settings) = (written.clone(), Vec::new());
            for ((axis, values), index) in grid.grid.iter().zip(choices) {
                let value = values[index].clone();
                let field = set_field(&mut written, axis, value.clone())
                    .map_err(|error| error.in_name().under(place(axis)))?;
                settings.push(Setting { axis: axis.clone(), value, field, origin: (place(axis), index) });
            }
            normalize(&mut written);
            Ok(Variant { written: written.into(), settings, owner: None })
        };
        let largest = |values: &Vec<Value>| values.iter().map(values_in).max().unwrap_or(0);
        let points = grid.points().at("sweep")?;
        budget.spend(points.len(), values_in(&written) + grid.grid.values().map(largest).sum::<usize>())?;
        points.map(variant).collect()
    }

    /// Where `field` of this config of the step `step` is written in the pipeline.
    pub fn place(&self, step: &str, field: &[String], in_name: bool) -> Vec<String> {
        match self.owner.as_deref() {
            Some(Owner { step, variant, field: outer }) => {
                variant.place(step, &[outer, field].concat(), in_name)
            }
            None => [vec!["steps".to_owned(), step.to_owned()], self.origin(field, in_name)].concat(),
        }
    }

    /// Where `field` of this config is written in the step: inside the sweep, if that sets it.
    fn origin(&self, field: &[String], in_name: bool) -> Vec<String> {
        for Setting { field: own, origin: (axis, index), .. } in self.settings.iter().rev() {
            if in_name && own.starts_with(field) {
                return axis.clone();
            } else if let Some(inner) = field.strip_prefix(own.as_slice()) {
                return [axis.as_slice(), &[index.to_string()], inner].concat();
            }
        }
        field.to_vec()
    }
}

impl Grid {
    /// For each point, the position of its value on each axis.
    fn points(&self) -> Result<impl ExactSizeIterator<Item = Vec<usize>>> {
        let lengths: Vec<u128> = self.grid.values().map(|values| values.len() as u128).collect();
        let size = lengths.iter().fold(1u128, |size, length| size.saturating_mul(*length));
        let wanted = self.sample.map_or(size, |sample| size.min(sample.get() as u128));
        if wanted > MOST_STEPS as u128 {
            let error = Error::new(format!("the sweep has more than {MOST_STEPS} points"));
            return Err(error.hint(r#"draw some of them with {"grid": {...}, "sample": 100}"#));
        }
        let mut chosen: BTreeSet<u128> = if wanted == size { (0..size).collect() } else { BTreeSet::new() };
        // Each draw depends only on the seed and its number, so a larger sample contains a smaller one.
        let mut draws =
            (0u64..).map(|draw| Digest::of([self.seed, draw].map(u64::to_le_bytes).as_flattened()));
        while let Some(draw) = draws.next().filter(|_| (chosen.len() as u128) < wanted) {
            chosen.insert(u128::from_le_bytes(draw.as_bytes().as_chunks().0[0]) % size);
        }
        let digits = move |mut number: u128| {
            let mut digits = vec![0; lengths.len()];
            for (digit, length) in digits.iter_mut().zip(&lengths).rev() {
                (*digit, number) = ((number % length) as usize, number / length);
            }
            digits
        };
        Ok(chosen.into_iter().map(digits))
    }
}

/// `params` takes any name, so only its likeness to one that is there shows a slip.
fn check_param(written: &Value, axis: &str) -> Result<()> {
    let field: Vec<&str> = axis.split('.').collect();
    let [parents @ .., name] = &field[..] else { return Ok(()) };
    let siblings =
        get_field(written, parents).and_then(Value::as_object).filter(|_| parents.first() == Some(&"params"));
    match siblings
        .filter(|siblings| !siblings.contains_key(*name) && crate::near_miss(name, siblings.keys()).is_some())
    {
        Some(siblings) => Err(Error::unknown("parameter", name, siblings.keys())),
        None => Ok(()),
    }
}

/// A value as it appears in the name of a point.
pub(crate) fn label(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        _ => match ["run", "ref", "key"].map(|field| value.get(field).map(label)) {
            [run, Some(step), key] => {
                [run.map(|run| run + "/"), Some(step), key.map(|key| format!(".{key}"))]
                    .into_iter()
                    .flatten()
                    .collect()
            }
            _ => value.to_string(),
        },
    }
}
