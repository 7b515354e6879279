use serde_json::Value;

use super::{get_field, json, set_field};
use crate::{Error, Result};

/// One field set with `-o`.
#[derive(Clone)]
pub(super) struct Override {
    pub path: String,
    pub value: Value,
    /// The field that `path` turned out to name.
    pub field: Vec<String>,
}

impl Override {
    /// Reads `PATH=VALUE`, or an object of dotted keys.
    pub fn parse(text: &str) -> Result<Vec<Self>> {
        let new = |path: String, value| Override {
            field: path.split('.').map(str::to_owned).collect(),
            path,
            value,
        };
        let wrong = |why: &str| Error::new(format!("cannot read `-o {text}`: {why}"));
        if text.trim_start().starts_with('{') {
            let Value::Object(fields) = json::parse(text).map_err(|error| wrong(error.message()))? else {
                return Err(wrong("it is not an object"));
            };
            return Ok(fields.into_iter().map(|(path, value)| new(path, value)).collect());
        }
        let (path, value) = text
            .split_once('=')
            .ok_or_else(|| wrong("it has no value").hint("write -o steps.NAME.FIELD=VALUE"))?;
        // Strict JSON first: as JSON with comments, the path `1//a` would be the number 1.
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(value).is_ok();
        let value =
            if is_json { json::parse(value).map_err(|error| wrong(error.message()))? } else { value.into() };
        Ok(vec![new(path.to_owned(), value)])
    }

    pub fn apply(&mut self, root: &mut Value) -> Result<()> {
        let wrong = |error: Error| error.context(format!("cannot apply `-o {}`", self.path));
        let Some(inner) = self.path.strip_prefix("steps.") else {
            return Err(wrong(
                Error::new("it does not name a step").hint(format!("did you mean `steps.{}`?", self.path)),
            ));
        };
        let steps = || root["steps"].as_object().into_iter().flat_map(|steps| steps.keys());
        let is_known =
            steps().any(|step| inner.strip_prefix(step.as_str()).is_some_and(|rest| rest.starts_with('.')));
        if let Some((step, _)) = inner.split_once('.').filter(|_| !is_known) {
            return Err(wrong(Error::unknown("step", step, steps())));
        }
        self.field = set_field(root, &self.path, self.value.clone()).map_err(wrong)?;

        // Setting a swept field settles it.
        let axis = self.field[2..].join(".");
        if let Some(sweep) = root["steps"][&self.field[1]].get_mut("sweep") {
            let axes =
                if sweep.get("grid").is_some_and(Value::is_object) { &mut sweep["grid"] } else { sweep };
            let Some(axes) = axes.as_object_mut() else { return Ok(()) };
            let below =
                |outer: &str, inner: &str| Some(inner.strip_prefix(outer)?.strip_prefix('.')?.to_owned());
            if let Some(swept) = axes.keys().find(|swept| below(swept, &axis).is_some()) {
                let error = Error::new(format!("the sweep sets all of `{swept}`"));
                return Err(wrong(error.hint("set that whole field, or change the sweep")));
            }
            let is_given =
                |rest: String| get_field(&self.value, &rest.split('.').collect::<Vec<_>>()).is_some();
            axes.retain(|swept, _| *swept != axis && !below(&axis, swept).is_some_and(is_given));
        }
        Ok(())
    }
}
