//! A first pipeline for some data: which steps suit it, and with what settings.

pub(crate) mod digits;
mod folder;
mod images;
mod proposal;
mod table;
mod text;

use std::path::Path;

use engine_core::{Error, Result, ResultExt};
use serde_json::{Map, Value};

use proposal::Proposal;

/// What a model is to predict.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Task {
    Classification,
    Regression,
    Segmentation,
    NextToken,
}

impl Task {
    /// As `--task` spells it.
    fn name(self) -> &'static str {
        match self {
            Task::Classification => "classification",
            Task::Regression => "regression",
            Task::Segmentation => "segmentation",
            Task::NextToken => "next-token",
        }
    }
}

/// What the user said about the data.
pub(crate) struct Request<'a> {
    pub data: &'a Path,
    /// Its path, as the pipeline is to write it.
    pub written: &'a str,
    pub targets: &'a [String],
    pub task: Option<Task>,
    /// Fields of the dataset step that say how to read a file.
    pub reading: Map<String, Value>,
}

pub(crate) fn propose(request: &Request) -> Result<Proposal> {
    let data = request.data;
    let is_folder = data.metadata().context(format!("cannot read `{}`", data.display()))?.is_dir();
    let has_target = !request.targets.is_empty();
    let is_text = ["txt", "md"].contains(&engine_core::extension(data).as_str());
    let proposal = match (is_folder, has_target) {
        (true, _) if table::is_data_of_folder(request) => table::propose(request),
        (true, true) => {
            let error = Error::new(format!(
                "`{}` is a folder without tables, and only a table has a target",
                data.display()
            ));
            return Err(error.hint("name the table's file, or leave the target out for images or text"));
        }
        (true, false) if request.task == Some(Task::Regression) => {
            return Err(
                Error::new("a regression needs a table of its targets").hint("name that table's file")
            );
        }
        (true, false) => images::propose(request).transpose().unwrap_or_else(|| text::propose(request)),
        (false, false) if request.task.map_or(is_text, |task| task == Task::NextToken) => {
            text::propose(request)
        }
        (false, _) => table::propose(request),
    };
    // The readers' errors name fields of a pipeline that does not exist yet.
    let names_field = |error: &Error| {
        engine_data::Reading::is_named_in(error)
            || ["`drop`", "`types`"].iter().any(|it| error.message().contains(it))
    };
    proposal.map_err(|error| {
        let cure = "give that field here, as --read FIELD=VALUE";
        match error.to_string() {
            _ if names_field(&error) => error.hint(cure),
            // The hint has the values to choose from, so it must stay.
            whole if is_folder && whole.contains("set `") => Error::new(whole).hint(cure),
            _ => error,
        }
    })
}
