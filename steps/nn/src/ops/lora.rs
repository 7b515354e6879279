//! Low-rank adapters (Hu et al., 2021).

use crate::{Graph, Init, Linear, Result, Value};

/// Which dense layers get adapters, and of what size.
#[derive(Clone, Debug)]
pub struct Lora {
    /// The width between an adapter's two matrices.
    pub rank: usize,
    /// An adapter's output is scaled by `alpha / rank`.
    pub alpha: f32,
    /// Dropout on an adapter's input.
    pub dropout: f32,
    /// The last dotted parts of the layers' names, such as `attn.c_attn`. Empty for all dense layers.
    pub targets: Vec<String>,
}

impl Lora {
    /// Whether the dense layer of this dotted name gets an adapter.
    pub fn adapts(&self, layer: &str) -> bool {
        let names = |target: &String| {
            layer.strip_suffix(target).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        self.targets.is_empty() || self.targets.iter().any(names)
    }
}

impl Graph {
    /// Builds a part of the graph whose parameters are [fixed](crate::Role::Fixed). Its targeted dense
    /// layers learn `lora_A.weight` and `lora_B.weight` instead, and at first compute what they did.
    pub fn with_lora<T>(
        &mut self,
        lora: Option<Lora>,
        build: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = std::mem::replace(&mut self.lora, lora);
        let built = build(self);
        self.lora = outer;
        built
    }

    /// Adds the adapter, if any, of the current dense layer, which has mapped `x` to `y`.
    pub(super) fn add_adapter(&mut self, x: Value, y: Value) -> Result<Value> {
        let Some(lora) = self.lora.clone().filter(|lora| lora.adapts(&self.layer)) else { return Ok(y) };
        self.with_lora(None, |graph| {
            let x = graph.dropout(x, lora.dropout)?;
            let narrow = graph.linear("lora_A", x, Linear::new(lora.rank).bias(false))?;
            let narrow = graph.scale(narrow, lora.alpha / lora.rank as f32);
            let change = graph.linear(
                "lora_B",
                narrow,
                Linear::new(graph.width(y)).bias(false).init(Init::Constant(0.0)),
            )?;
            graph.add(change, y)
        })
    }
}
