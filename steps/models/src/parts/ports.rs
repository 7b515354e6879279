//! Takes from the data what a model needs, or says which model would suit it.

use engine_core::{Error, Result};
use engine_data::{InputKind, TargetKind};
use engine_nn::Value;
use engine_nn::models::Text;
use engine_train::model::{Port, Ports};

/// The only input, which must be images.
pub fn images(ports: &Ports, model: &str) -> Result<Value> {
    match only_input(ports, model)? {
        Port { kind: InputKind::Image { .. }, values, .. } => Ok(values),
        other => Err(wrong_input(other, model, "images")),
    }
}

/// The only input, which must be text.
pub fn text(ports: &Ports, model: &str) -> Result<Text> {
    match only_input(ports, model)? {
        Port { kind: InputKind::Tokens { vocabulary, max_length }, values: ids, lengths, .. } => {
            Ok(Text { ids, lengths, vocabulary, max_length })
        }
        other => Err(wrong_input(other, model, "text")),
    }
}

/// The number of outputs, which must be for whole examples.
pub fn outputs(ports: &Ports, model: &str) -> Result<usize> {
    let (target, suitable) = match ports.target {
        TargetKind::Pixels { .. } => ("masks", "a `unet`"),
        TargetKind::NextToken { .. } => ("the next token", "a `gpt` or a `llama`"),
        target => return Ok(target.outputs()),
    };
    Err(Error::new(format!("a `{model}` cannot predict {target}")).hint(format!("use {suitable}")))
}

fn only_input<'a>(ports: &Ports<'a>, model: &str) -> Result<Port<'a>> {
    if let [input] = ports.inputs[..] {
        return Ok(input);
    }
    let names: Vec<_> = ports.inputs.iter().map(|input| input.name).collect();
    Err(Error::new(format!("a `{model}` takes one input, and the data has `{}`", names.join("`, `")))
        .hint("`drop` the other columns in the dataset, or join them in a `graph` model"))
}

fn wrong_input(input: Port, model: &str, wanted: &str) -> Error {
    let (found, hint) = match input.kind {
        InputKind::Features { .. } => {
            ("numbers and categories", "use an `mlp`, or say in the dataset which column is which")
        }
        InputKind::Image { .. } => ("images", "use a `cnn`, a `resnet` or a `vit`"),
        InputKind::Tokens { .. } => ("text", "use a `bert`, a `gpt` or a `llama`"),
    };
    Error::new(format!("a `{model}` takes {wanted}, and `{}` holds {found}", input.name)).hint(hint)
}
