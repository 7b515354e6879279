//! The files of a result that the page shows.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use engine_core::parse_result_json;
use engine_workspace::{Entry, Manifest};
use serde_json::Value;

use crate::results::Files;

const LARGEST_FILE: u64 = 4 << 20;
const MOST_PICTURES: usize = 24;

/// How a file goes into the page.
#[derive(Clone, Copy)]
pub enum Form {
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
            ("metrics.json" | "diagnosis.json", _) => Form::Json,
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
    /// The file's content as JSON; a picture is a `data:` URL.
    pub fn read(self, files: &Files, name: &str) -> Option<Value> {
        let mut bytes = Vec::new();
        files.open(name).ok()?.read_to_end(&mut bytes).ok()?;
        match self {
            Form::Json => parse_result_json(str::from_utf8(&bytes).ok()?).ok(),
            Form::Text => Some(String::from_utf8_lossy(&bytes).into()),
            Form::Picture(kind) => {
                Some(format!("data:{kind};base64,{}", BASE64_STANDARD.encode(bytes)).into())
            }
        }
    }
}
