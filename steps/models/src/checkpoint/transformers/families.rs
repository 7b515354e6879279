//! How the configs of transformers spell our models' settings. One table serves reading and writing.

/// One `model_type`.
pub struct Family {
    pub model_type: &'static str,
    /// Our `type`.
    pub part: &'static str,
    /// The class with a head for labels.
    pub classifier: &'static str,
    /// The class that predicts tokens.
    pub language_model: Option<&'static str>,
    /// Our field, theirs, and the JSON of its default there.
    pub fields: &'static [[&'static str; 3]],
    /// Their fields that must have their default, as JSON.
    pub fixed: &'static [[&'static str; 2]],
}

pub const FAMILIES: [Family; 4] = [
    Family {
        model_type: "gpt2",
        part: "gpt",
        classifier: "GPT2ForSequenceClassification",
        language_model: Some("GPT2LMHeadModel"),
        fields: &[
            ["width", "n_embd", "768"],
            ["layers", "n_layer", "12"],
            ["heads", "n_head", "12"],
            ["feed_forward", "n_inner", "null"],
            ["embedding_dropout", "embd_pdrop", "0.1"],
            ["dropout", "resid_pdrop", "0.1"],
            ["attention_dropout", "attn_pdrop", "0.1"],
            ["activation", "activation_function", r#""gelu_new""#],
            ["epsilon", "layer_norm_epsilon", "1e-5"],
            ["vocabulary", "vocab_size", "50257"],
            ["context", "n_positions", "1024"],
            ["end_tokens", "eos_token_id", "null"],
        ],
        fixed: &[
            ["scale_attn_weights", "true"],
            ["scale_attn_by_inverse_layer_idx", "false"],
            ["tie_word_embeddings", "true"],
            ["is_causal", "true"],
        ],
    },
    Family {
        model_type: "llama",
        part: "llama",
        classifier: "LlamaForSequenceClassification",
        language_model: Some("LlamaForCausalLM"),
        fields: &[
            ["width", "hidden_size", "4096"],
            ["layers", "num_hidden_layers", "32"],
            ["heads", "num_attention_heads", "32"],
            ["key_heads", "num_key_value_heads", "null"],
            ["head_width", "head_dim", "null"],
            ["feed_forward", "intermediate_size", "11008"],
            ["attention_dropout", "attention_dropout", "0"],
            ["tie_embeddings", "tie_word_embeddings", "false"],
            ["rope_theta", "rope_theta", "10000"],
            ["rope_scaling", "rope_scaling", "null"],
            ["epsilon", "rms_norm_eps", "1e-6"],
            ["vocabulary", "vocab_size", "32000"],
            ["context", "max_position_embeddings", "2048"],
            ["end_tokens", "eos_token_id", "null"],
        ],
        fixed: &[
            ["hidden_act", r#""silu""#],
            ["attention_bias", "false"],
            ["mlp_bias", "false"],
            ["is_causal", "true"],
        ],
    },
    Family {
        model_type: "bert",
        part: "bert",
        classifier: "BertForSequenceClassification",
        language_model: None,
        fields: &[
            ["width", "hidden_size", "768"],
            ["layers", "num_hidden_layers", "12"],
            ["heads", "num_attention_heads", "12"],
            ["feed_forward", "intermediate_size", "3072"],
            ["dropout", "hidden_dropout_prob", "0.1"],
            ["attention_dropout", "attention_probs_dropout_prob", "0.1"],
            ["classifier_dropout", "classifier_dropout", "null"],
            ["epsilon", "layer_norm_eps", "1e-12"],
            ["vocabulary", "vocab_size", "30522"],
            ["context", "max_position_embeddings", "512"],
        ],
        fixed: &[
            ["hidden_act", r#""gelu""#],
            ["position_embedding_type", r#""absolute""#],
            ["type_vocab_size", "2"],
            ["is_decoder", "false"],
            ["is_causal", "false"],
        ],
    },
    Family {
        model_type: "vit",
        part: "vit",
        classifier: "ViTForImageClassification",
        language_model: None,
        fields: &[
            ["width", "hidden_size", "768"],
            ["layers", "num_hidden_layers", "12"],
            ["heads", "num_attention_heads", "12"],
            ["feed_forward", "intermediate_size", "3072"],
            ["dropout", "hidden_dropout_prob", "0"],
            ["attention_dropout", "attention_probs_dropout_prob", "0"],
            ["epsilon", "layer_norm_eps", "1e-12"],
            ["patch", "patch_size", "16"],
        ],
        fixed: &[["hidden_act", r#""gelu""#], ["qkv_bias", "true"]],
    },
];

/// Fields of any family that put other code, files or layers in the place of those that are read here.
pub const REFUSED: [&str; 3] = ["auto_map", "per_layer_config", "transformers_weights"];

/// Fields of any decoder that limit how far back generation looks.
pub const WINDOWS: [&str; 2] = ["sliding_window", "attention_chunk_size"];

/// GPT-2's fields, and the names of the other families, which overrule them.
pub const ALIASES: [[&str; 2]; 4] = [
    ["n_embd", "hidden_size"],
    ["n_layer", "num_hidden_layers"],
    ["n_head", "num_attention_heads"],
    ["n_positions", "max_position_embeddings"],
];

/// Our names of activations and theirs, where they differ. The first is the one that is written.
pub const ACTIVATIONS: [[&str; 2]; 4] = [
    ["gelu_tanh", "gelu_new"],
    ["gelu_tanh", "gelu_pytorch_tanh"],
    ["gelu_tanh", "gelu_fast"],
    ["silu", "swish"],
];

pub fn literal(json: &str) -> serde_json::Value {
    serde_json::from_str(json).expect("the table of families holds JSON")
}
