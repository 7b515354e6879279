use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use engine_core::{Error, Result, ResultExt};
use serde_json::{Map, Value, json};

use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::pipeline::DEFAULT_PIPELINE;
use crate::starter::{self, Request, Task, digits};

/// Look at your data, and write a pipeline that trains and scores a model on it
#[derive(clap::Args)]
pub(crate) struct Init {
    /// A table, a folder of images, or a text file [default: an example of handwritten digits]
    data: Option<PathBuf>,
    /// The table's column to predict
    #[arg(short, long, value_name = "COLUMN", requires = "data")]
    target: Vec<String>,
    /// What kind of target it is, if its values leave that open
    #[arg(long, requires = "data")]
    task: Option<Task>,
    /// Say how to read the file, as in `header=false`, `encoding=windows-1252` or `drop=notes`
    #[arg(long, value_name = "FIELD=VALUE", value_parser = parse_field, requires = "data")]
    read: Vec<(String, Value)>,
    /// The file to write, which must be new
    #[arg(long, value_name = "FILE", default_value = DEFAULT_PIPELINE)]
    to: PathBuf,
}

impl Init {
    pub fn execute(self, output: Output) -> Outcome {
        if self.to.symlink_metadata().is_ok() {
            let error = Error::new(format!("`{}` is already there", self.to.display()));
            return Err(error.hint("remove it, or name another file with --to").into());
        }
        let proposal = match &self.data {
            Some(data) => starter::propose(&Request {
                data,
                written: &written_path(data, &self.to)?,
                targets: &self.target,
                task: self.task,
                reading: Map::from_iter(self.read),
            })?,
            None => {
                let (path, table) = (self.to.with_file_name(digits::FILE), digits::table());
                if !std::fs::read(&path).is_ok_and(|found| found == table) {
                    create(&path, &table)?;
                }
                digits::propose(&path)?
            }
        };
        create(&self.to, proposal.pipeline().as_bytes())?;

        let path = self.to.display().to_string();
        let argument = if path == DEFAULT_PIPELINE { String::new() } else { format!(" {path:?}") };
        output.print(
            || json!({"path": path, "summary": proposal.summary}),
            || format!("{}\nWrote {path}. Next:\n  engine run{argument}\n  engine report", proposal.summary),
        );
        Ok(ExitCode::SUCCESS)
    }
}

pub(super) fn parse_field(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected FIELD=VALUE")?;
    Ok((name.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

/// How the `pipeline` names the `data`. A path in a pipeline is relative to its file.
fn written_path(data: &Path, pipeline: &Path) -> Result<String> {
    let whole = std::path::absolute(data).context(format!("cannot read `{}`", data.display()))?;
    let path = match whole.strip_prefix(std::path::absolute(pipeline)?.with_file_name("")) {
        Ok(inside) if inside == "" => Path::new("."),
        Ok(inside) => inside,
        Err(_) if pipeline.parent() == Some(Path::new("")) => data,
        Err(_) => &whole,
    };
    let text =
        path.to_str().ok_or_else(|| Error::new(format!("`{}` is not named in UTF-8", data.display())))?;
    Ok(text.replace(std::path::MAIN_SEPARATOR, "/"))
}

/// Never replaces a file.
fn create(path: &Path, bytes: &[u8]) -> Result<(), Failure> {
    let write = || {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        File::create_new(path)?.write_all(bytes)
    };
    write().context(format!("cannot write `{}`", path.display())).map_err(Failure::of_work)
}
