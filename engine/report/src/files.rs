//! The files of a result that the page shows.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use engine_core::parse_result_json;
use engine_workspace::{Entry, Manifest};
use serde_json::Value;

use crate::Step;
use crate::results::Files;

const LARGEST_FILE: u64 = 4 << 20;
const MOST_PICTURES: usize = 24;

/// How a file goes into the page.
#[derive(Clone, Copy)]
pub enum Form {
    Metrics,
    Json,
    Text,
    /// With its media type. SVG is not among them, as it can hold scripts.
    Picture(&'static str),
}

/// The files to show, in the order of their names.
pub fn shown(manifest: &Manifest) -> impl Iterator<Item = (&Entry, Form)> {
    let mut pictures = 0;
    manifest.files.iter().filter(|file| file.size <= LARGEST_FILE).filter_map(move |file| {
        let form = match (&*file.name, file.name.rsplit_once('.')?.1) {
            ("metrics.json", _) => Form::Metrics,
            ("diagnosis.json", _) => Form::Json,
            ("generated.txt", _) => Form::Text,
            (_, "png") => Form::Picture("image/png"),
            (_, "jpg" | "jpeg") => Form::Picture("image/jpeg"),
            _ => return None,
        };
        let is_picture = matches!(form, Form::Picture(_));
        pictures += usize::from(is_picture);
        (!is_picture || pictures <= MOST_PICTURES).then_some((file, form))
    })
}

impl Form {
    /// The content of a file of `step`, redacted, as JSON; a picture is a `data:` URL.
    pub fn read(self, Step { record, redactor, .. }: &Step, files: &Files, name: &str) -> Option<Value> {
        let mut bytes = Vec::new();
        files.open(name).ok()?.read_to_end(&mut bytes).ok()?;
        let json = || parse_result_json(str::from_utf8(&bytes).ok()?).ok().map(|json| redactor.json(json));
        let text = || String::from_utf8_lossy(&bytes);
        match self {
            Form::Metrics => {
                // A program may note anything else there, and what is not shown must not travel with the page.
                let Value::Object(mut metrics) = json()? else { return None };
                metrics.retain(|name, value| value.is_number() || name == "confusion_matrix");
                Some(metrics.into_iter().map(|(name, value)| (redactor.text(&name), value)).collect())
            }
            Form::Json => json(),
            // A model's words match a piece of a secret only by chance.
            Form::Text if record.config["type"] == "generate" => Some(redactor.text(&text()).into()),
            Form::Text => Some(redactor.message(&text()).into()),
            Form::Picture(kind) => {
                Some(format!("data:{kind};base64,{}", BASE64_STANDARD.encode(bytes)).into())
            }
        }
    }
}
