//! The settings that all built-in optimizers have.

/// Defines an optimizer's config: the common fields and then its own, each with its default.
/// The optimizer checks its own in `fn check(&self) -> Result<()>`.
macro_rules! settings {
    (
        $(#[$doc:meta])* $optimizer:ident, $name:literal, weight_decay = $decay:literal;
        $($(#[$field_doc:meta])* $field:ident: $type:ty = $default:expr,)*
    ) => {
        $(#[$doc])*
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub(super) struct $optimizer {
            /// The size of an update, before the schedule scales it.
            learning_rate: f64,
            /// How strongly weights are pulled towards zero.
            weight_decay: f64,
            /// Whether the weight decay also applies to parameters with one axis, such as biases.
            decay_vectors: bool,
            $($(#[$field_doc])* $field: $type,)*
        }

        impl Default for $optimizer {
            fn default() -> Self {
                Self { learning_rate: 0.001, weight_decay: $decay, decay_vectors: false, $($field: $default,)* }
            }
        }

        impl engine_core::Config for $optimizer {
            const NAME: &str = $name;
            const VERSION: Option<u32> = Some(1);

            fn validate(&self) -> engine_core::Result<()> {
                crate::range::not_negative("learning_rate", self.learning_rate)?;
                crate::range::not_negative("weight_decay", self.weight_decay)?;
                self.check()
            }
        }

        impl $optimizer {
            fn decay(&self, piece: &crate::optimizer::Piece) -> f32 {
                if piece.is_vector && !self.decay_vectors { 0.0 } else { self.weight_decay as f32 }
            }
        }
    };
}
