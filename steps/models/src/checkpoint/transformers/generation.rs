//! `generation_config.json`: how a checkpoint wants its tokens chosen.

use std::path::Path;

use engine_core::{Result, ResultExt};
use serde_json::Value;

use super::families::literal;
use crate::checkpoint::{GENERATION, field, read_json, unsupported};

/// The IDs of special tokens, which `config.json` has too.
pub const TOKEN_IDS: [&str; 3] = ["bos_token_id", "eos_token_id", "pad_token_id"];

/// Declares the settings that are followed, each of which may be missing.
macro_rules! followed {
    ($($name:ident: $type:ty),+ $(,)?) => {
        /// The settings that are followed, with the names and meanings of transformers.
        #[derive(Default, PartialEq)]
        pub struct Generation {
            $(pub $name: Option<$type>),+
        }

        impl Generation {
            const NAMES: &[&str] = &[$(stringify!($name)),+];

            fn of(settings: &Value) -> Result<Self> {
                Ok(Self { $($name: field(settings, stringify!($name))?),+ })
            }
        }
    };
}

followed! {
    do_sample: bool,
    temperature: f64,
    top_k: usize,
    top_p: f64,
    min_p: f64,
    repetition_penalty: f64,
    no_repeat_ngram_size: usize,
    bad_words_ids: Vec<Vec<u32>>,
    suppress_tokens: Vec<u32>,
    begin_suppress_tokens: Vec<u32>,
    min_length: usize,
    min_new_tokens: usize,
    max_length: usize,
    max_new_tokens: usize,
}

/// The other settings that change a text, with the JSON of the value at which they do not.
const REFUSED: [[&str; 2]; 18] = [
    ["constraints", "null"],
    ["dola_layers", "null"],
    ["encoder_no_repeat_ngram_size", "0"],
    ["encoder_repetition_penalty", "1"],
    ["exponential_decay_length_penalty", "null"],
    ["force_bos_token_to_be_generated", "false"],
    ["force_words_ids", "null"],
    ["forced_bos_token_id", "null"],
    ["forced_eos_token_id", "null"],
    ["guidance_scale", "1"],
    ["max_time", "null"],
    ["num_beams", "1"],
    ["num_return_sequences", "1"],
    ["penalty_alpha", "0"],
    ["sequence_bias", "null"],
    ["stop_strings", "null"],
    ["token_healing", "false"],
    ["watermarking_config", "null"],
];

/// The same for those that count only where tokens are drawn.
const REFUSED_IN_DRAWS: [[&str; 2]; 4] =
    [["epsilon_cutoff", "0"], ["eta_cutoff", "0"], ["top_h", "null"], ["typical_p", "1"]];

/// The settings of the checkpoint in `folder`. Those from before they had a file lie in its `config`.
pub(super) fn settings(folder: &Path, config: &Value) -> Result<Value> {
    if folder.join(GENERATION).is_file() {
        return read_json(&folder.join(GENERATION));
    }
    let refused = REFUSED.iter().chain(&REFUSED_IN_DRAWS).map(|[name, _]| name);
    let names = TOKEN_IDS.iter().chain(Generation::NAMES).chain(refused).chain(&["use_cache"]);
    Ok(names.filter(|name| !config[name].is_null()).map(|name| (*name, config[name].clone())).collect())
}

impl Generation {
    /// What `settings` ask for. Whether tokens are drawn is `draws`, or else theirs to say.
    pub fn read(settings: &Value, draws: Option<bool>) -> Result<Self> {
        let draws = draws.unwrap_or(settings["do_sample"] == true);
        let is_neutral = |value: &Value, neutral: Value| {
            value.is_null() || *value == neutral || value.is_number() && value.as_f64() == neutral.as_f64()
        };
        let mut refused = REFUSED.iter().chain(REFUSED_IN_DRAWS.iter().filter(|_| draws));
        let name = refused.find(|[name, neutral]| !is_neutral(&settings[name], literal(neutral)));
        let is_quantised = settings["cache_implementation"] == "quantized";
        match name.map(|[name, _]| *name).or(is_quantised.then_some("cache_implementation")) {
            Some(name) => Err(unsupported(name, &settings[name])),
            None => Self::of(settings),
        }
        .context(GENERATION)
    }
}
