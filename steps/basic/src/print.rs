use engine_core::{Config, Context, Files, Json, Result, Step};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Prints a value on every run, and keeps it as `output.txt`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Print {
    /// Any JSON. A reference stands for a result's metrics, or with `key` for one field or file of it.
    input: Json,
}

impl Config for Print {
    const NAME: &str = "print";
    const VERSION: Option<u32> = Some(1);
}

impl Step for Print {
    type Output = Files;

    fn cacheable(&self) -> bool {
        false
    }

    fn run(&self, context: &Context) -> Result<()> {
        let text = self.input.as_str().map_or_else(|| format!("{:#}", *self.input), str::to_owned);
        context.print(&text);
        context.write("output.txt", text + "\n")
    }
}
