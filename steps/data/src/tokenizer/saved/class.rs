//! The tokenizer classes of transformers. All but the generic one take only the vocabulary from a
//! `tokenizer.json`, and make its other parts anew from their settings.

use engine_core::{Error, Result};
use serde_json::{Map, Value, json};

use super::added::SpecialTokens;
use super::config::Config;

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Generic,
    Bert,
    Gpt2,
    Llama,
    Roberta,
    XlmRoberta,
}

/// Each may also end in `Fast`.
const NAMES: [(&str, Class); 11] = [
    ("TokenizersBackend", Class::Generic),
    ("PreTrainedTokenizer", Class::Generic),
    ("BertTokenizer", Class::Bert),
    ("ConvBertTokenizer", Class::Bert),
    ("DistilBertTokenizer", Class::Bert),
    ("ElectraTokenizer", Class::Bert),
    ("MobileBertTokenizer", Class::Bert),
    ("GPT2Tokenizer", Class::Gpt2),
    ("LlamaTokenizer", Class::Llama),
    ("RobertaTokenizer", Class::Roberta),
    ("XLMRobertaTokenizer", Class::XlmRoberta),
];

/// The fields of a part that mean the same when they are left out.
const OPTIONAL: [(&str, bool); 4] =
    [("use_regex", true), ("fuse_unk", false), ("byte_fallback", false), ("ignore_merges", false)];

/// A piece of a template: the text `A` or `B` or the role of a special token, and its token type.
type Piece = (&'static str, u8);

impl Class {
    /// The class that `AutoTokenizer` takes. `model` is the checkpoint's `config.json`, and `saved` its tokenizer.json.
    pub fn choose(
        config: &Config,
        model: Option<&Value>,
        saved: Option<&Value>,
        is_strict: bool,
    ) -> Result<Self> {
        let of_model = |name: &str| model.and_then(|model| model[name].as_str());
        let named = config.get::<String>("tokenizer_class")?.or(of_model("tokenizer_class").map(Into::into));
        let class = match (&named, of_model("model_type")) {
            (Some(name), _) => NAMES.iter().find(|it| it.0 == name.trim_end_matches("Fast")).map(|it| it.1),
            (None, Some("bert")) => Some(Self::Bert),
            (None, Some("gpt2")) => Some(Self::Gpt2),
            (None, _) => Some(Self::Generic),
        };
        match (class.filter(|class| saved.is_none_or(|saved| class.can_rebuild(saved))), named) {
            (Some(Self::Llama), _) if saved.is_some_and(is_byte_level) => Ok(Self::Generic),
            (Some(class), _) => Ok(class),
            (None, Some(name)) if is_strict || saved.is_none() => {
                let why = if class.is_some() { "does not fit tokenizer.json" } else { "is not supported" };
                Err(Error::new(format!("the `tokenizer_class` {name:?} {why}")).hint(
                    "to take tokenizer.json as it is, set it to \"TokenizersBackend\" in tokenizer_config.json",
                ))
            }
            // No checkpoint asked for another class, or the caller will compare the two.
            (None, _) => Ok(Self::Generic),
        }
    }

    fn can_rebuild(self, saved: &Value) -> bool {
        let model = &saved["model"];
        let fits = match self {
            Self::Generic => return true,
            Self::Bert => model.get("max_input_chars_per_word").is_some(),
            Self::Gpt2 | Self::Llama | Self::Roberta => model.get("merges").is_some(),
            Self::XlmRoberta => model["vocab"].is_array(),
        };
        fits && saved["version"] != "2.0"
    }

    /// The roles that have a token unless the settings say otherwise.
    pub fn special_tokens(self) -> &'static [(&'static str, Option<&'static str>)] {
        const END: Option<&str> = Some("<|endoftext|>");
        match self {
            Self::Generic => &[],
            Self::Bert => &[
                ("unk_token", Some("[UNK]")),
                ("sep_token", Some("[SEP]")),
                ("pad_token", Some("[PAD]")),
                ("cls_token", Some("[CLS]")),
                ("mask_token", Some("[MASK]")),
            ],
            Self::Gpt2 => &[("bos_token", END), ("eos_token", END), ("unk_token", END), ("pad_token", None)],
            Self::Llama => {
                &[("bos_token", Some("<s>")), ("eos_token", Some("</s>")), ("unk_token", Some("<unk>"))]
            }
            Self::Roberta | Self::XlmRoberta => &[
                ("bos_token", Some("<s>")),
                ("eos_token", Some("</s>")),
                ("unk_token", Some("<unk>")),
                ("sep_token", Some("</s>")),
                ("pad_token", Some("<pad>")),
                ("cls_token", Some("<s>")),
                ("mask_token", Some("<mask>")),
            ],
        }
    }

    /// What it hands to a model unless the settings say otherwise.
    pub fn inputs(self) -> &'static [&'static str] {
        match self {
            Self::Bert => &["input_ids", "token_type_ids", "attention_mask"],
            _ => &["input_ids", "attention_mask"],
        }
    }

    /// Gives `file` the parts that the class makes. If it `was_saved`, it tells for itself what frames a text.
    pub fn rebuild(
        self,
        file: &mut Value,
        config: &Config,
        special: &SpecialTokens,
        was_saved: bool,
    ) -> Result<()> {
        let Some([model, normalizer, pre_tokenizer, decoder]) = self.parts(file, config, special)? else {
            return Ok(());
        };
        set_fields(&mut file["model"], model);
        set_part(&mut file["normalizer"], normalizer);
        set_part(&mut file["pre_tokenizer"], pre_tokenizer);
        set_part(&mut file["decoder"], decoder);

        let [start, end] = match self {
            Self::Bert | Self::Roberta => ["cls_token", "sep_token"],
            _ => ["bos_token", "eos_token"],
        };
        let (single, second): (Vec<Piece>, Vec<Piece>) = match self {
            Self::Bert => (vec![(start, 0), ("A", 0), (end, 0)], vec![("B", 1), (end, 1)]),
            Self::Roberta | Self::XlmRoberta => {
                (vec![(start, 0), ("A", 0), (end, 0)], vec![(end, 0), ("B", 0), (end, 0)])
            }
            _ if was_saved => return Ok(()),
            _ => {
                let wanted = |role: &'static str| -> Result<_> {
                    Ok(special.get(role).and(config.is_on(&format!("add_{role}"))?.then_some(role)))
                };
                let (start, end) = (wanted(start)?, wanted(end)?);
                let framed =
                    |text, kind| [start, Some(text), end].into_iter().flatten().map(move |it| (it, kind));
                (framed("A", 0).collect(), framed("B", 1).collect())
            }
        };
        file["post_processor"] = template(&single, &second, &file["added_tokens"], config, special)?;
        Ok(())
    }

    /// The fields of the model, the normalizer, the pre-tokenizer and the decoder.
    fn parts(self, file: &Value, config: &Config, special: &SpecialTokens) -> Result<Option<[Value; 4]>> {
        let prefix_space = config.get::<bool>("add_prefix_space")?;
        let bpe = |has_fallback: bool| {
            json!({
                "dropout": null, "unk_token": null, "continuing_subword_prefix": null, "end_of_word_suffix": null,
                "fuse_unk": has_fallback, "byte_fallback": has_fallback, "ignore_merges": false,
            })
        };
        let byte_level = |prefix_space: bool| json!({"type": "ByteLevel", "add_prefix_space": prefix_space, "trim_offsets": true, "use_regex": true});
        let metaspace = |scheme: &str, split: bool| {
            let scheme = if prefix_space == Some(false) { "never" } else { scheme };
            json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split})
        };
        Ok(Some(match self {
            Self::Generic => return Ok(None),
            Self::Bert => [
                json!({
                    "unk_token": special.get("unk_token").ok_or_else(|| config.refusal("unk_token", "is no token"))?,
                    "continuing_subword_prefix": "##",
                    "max_input_chars_per_word": 100,
                }),
                json!({
                    "type": "BertNormalizer",
                    "clean_text": true,
                    "handle_chinese_chars": config.get("tokenize_chinese_chars")?.unwrap_or(true),
                    "strip_accents": config.get::<bool>("strip_accents")?,
                    "lowercase": config.get("do_lower_case")?.unwrap_or(true),
                }),
                json!({"type": "BertPreTokenizer"}),
                json!({"type": "WordPiece", "prefix": "##", "cleanup": true}),
            ],
            Self::Gpt2 | Self::Roberta => {
                [bpe(false), Value::Null, byte_level(prefix_space.unwrap_or(false)), byte_level(true)]
            }
            Self::Llama => {
                let mut decoders = vec![
                    json!({"type": "Replace", "pattern": {"String": "▁"}, "content": " "}),
                    json!({"type": "ByteFallback"}),
                    json!({"type": "Fuse"}),
                ];
                if prefix_space != Some(false) {
                    decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
                }
                let scheme = if config.is_on("legacy")? { "always" } else { "first" };
                [
                    bpe(true),
                    Value::Null,
                    metaspace(scheme, false),
                    json!({"type": "Sequence", "decoders": decoders}),
                ]
            }
            Self::XlmRoberta => {
                let saved = &file["normalizer"];
                let mut normalizers = saved["normalizers"].as_array().into_iter().flatten().chain([saved]);
                let words = [json!({"type": "WhitespaceSplit"}), metaspace("always", true)];
                [
                    json!({"unk_id": 3, "byte_fallback": false}),
                    normalizers.find(|it| it["type"] == "Precompiled").cloned().unwrap_or_default(),
                    json!({"type": "Sequence", "pretokenizers": words}),
                    metaspace("always", true),
                ]
            }
        }))
    }
}

fn is_byte_level(saved: &Value) -> bool {
    ["normalizer", "pre_tokenizer", "post_processor", "decoder"]
        .iter()
        .any(|part| saved[part].to_string().contains("\"ByteLevel\""))
}

/// Replaces a part, unless it only leaves out what goes without saying.
fn set_part(part: &mut Value, wanted: Value) {
    let mut spelled_out = part.clone();
    for (name, default) in OPTIONAL {
        if let Some(fields) = spelled_out.as_object_mut().filter(|_| wanted.get(name).is_some()) {
            fields.entry(name).or_insert(json!(default));
        }
    }
    if spelled_out != wanted {
        *part = wanted;
    }
}

/// Sets each of the `wanted` fields that does not already mean the same.
fn set_fields(model: &mut Value, wanted: Value) {
    for (name, value) in wanted.as_object().into_iter().flatten() {
        let goes_without_saying =
            OPTIONAL.iter().any(|(optional, default)| optional == name && value == default);
        let is_same = match &model[name] {
            Value::Null => value.is_null() || goes_without_saying,
            saved => saved == value || saved == "" && value.is_null(),
        };
        if !is_same {
            model[name] = value.clone();
        }
    }
}

/// The post-processor that frames one text with `single`, and goes on with `second` for a pair.
fn template(
    single: &[Piece],
    second: &[Piece],
    added: &Value,
    config: &Config,
    special: &SpecialTokens,
) -> Result<Value> {
    let (mut pair, mut tokens) = (Vec::new(), Map::new());
    for &(name, kind) in single.iter().chain(second) {
        if matches!(name, "A" | "B") {
            pair.push(json!({"Sequence": {"id": name, "type_id": kind}}));
            continue;
        }
        let mut entries = added.as_array().into_iter().flatten();
        let found =
            special.get(name).and_then(|token| Some((token, entries.find(|it| it["content"] == token)?)));
        let (token, entry) = found.ok_or_else(|| config.refusal(name, "is not in the vocabulary"))?;
        pair.push(json!({"SpecialToken": {"id": token, "type_id": kind}}));
        tokens.insert(token.into(), json!({"id": token, "ids": [entry["id"]], "tokens": [token]}));
    }
    Ok(
        json!({"type": "TemplateProcessing", "single": pair[..single.len()], "pair": pair, "special_tokens": tokens}),
    )
}
