//! What a layer is given.

use std::cell::Cell;

use engine_core::{Error, Result};
use engine_data::{InputKind, TargetKind};
use engine_nn::Value;
use engine_train::model::Port;

/// Defines `register` for layers, each with its `type` and perhaps a function that checks its settings.
macro_rules! layers {
    ($($name:literal => $layer:ty $(where $check:expr)?),+ $(,)?) => {
        $(impl engine_core::Config for $layer {
            const NAME: &str = $name;
            const VERSION: Option<u32> = Some(1);
            $(fn validate(&self) -> engine_core::Result<()> {
                $check(self)
            })?
        })+

        pub(super) fn register(registry: &mut engine_core::Registry) {
            $(registry.part::<dyn super::Layer, $layer>(|part| part);)+
        }
    };
}

/// What flows from one layer to the next.
#[derive(Clone, Copy)]
pub(super) struct Signal {
    pub values: Value,
    /// For text, each example's length without padding.
    pub lengths: Option<Value>,
    /// For token IDs, which are no numbers yet, their kind.
    pub tokens: Option<InputKind>,
}

impl Signal {
    pub fn of(Port { kind, values, lengths, .. }: Port) -> Self {
        Self { values, lengths, tokens: matches!(kind, InputKind::Tokens { .. }).then_some(kind) }
    }
}

/// The place of a layer in its model.
pub struct Site<'a> {
    /// What the model predicts.
    pub target: &'a TargetKind,
    /// Whether the target at each position is the input at the next, so that no position may see a later one.
    pub predicts_next_token: bool,
    pub(super) inputs: Vec<Signal>,
    pub(super) layers_built: &'a Cell<usize>,
}

impl Site<'_> {
    /// The numbers that the layer reads, if it reads one array of them.
    pub fn input(&self) -> Result<Value> {
        self.only()?;
        Ok(self.inputs()?[0])
    }

    /// The numbers that the layer reads, in the order of its `from`.
    pub fn inputs(&self) -> Result<Vec<Value>> {
        if self.inputs.iter().any(|input| input.tokens.is_some()) {
            return Err(Error::new("this layer takes numbers, and is given text")
                .hint("put an `embedding` before it"));
        }
        Ok(self.inputs.iter().map(|input| input.values).collect())
    }

    /// If the layer reads a row for each token, each example's length without padding.
    pub fn lengths(&self) -> Option<Value> {
        self.inputs.iter().find_map(|input| input.lengths)
    }

    /// A width that the config gives, or else that of the target.
    pub fn width_or_target(&self, width: Option<std::num::NonZeroUsize>) -> usize {
        width.map_or(self.target.outputs(), Into::into)
    }

    pub(super) fn only(&self) -> Result<Signal> {
        if let [only] = self.inputs[..] {
            return Ok(only);
        }
        let error = Error::new(format!("this layer takes one input, and is given {}", self.inputs.len()));
        Err(error.hint("join them first, with `concat` or `add`").at("from"))
    }

    /// The only input of a layer whose result would depend on the padding of text.
    pub(super) fn unpadded_input(&self, instead: &str) -> Result<Value> {
        if self.lengths().is_some() {
            return Err(Error::new("this layer cannot take text, whose length varies")
                .hint(format!("use `{instead}`")));
        }
        self.input()
    }
}
