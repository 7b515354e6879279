//! Losses that compare each output with its own target.

use engine_core::{Config, Result};
use engine_data::TargetKind;
use engine_nn::{Graph, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Denominator, Loss, unsuited};
use crate::range;

/// Defines a loss on numbers. Each has a `weight`, and its other settings are above zero.
macro_rules! regression_loss {
    (
        $(#[$doc:meta])* $loss:ident, $name:literal, $method:ident
        $(, $(#[$field_doc:meta])* $field:ident = $default:literal)?
    ) => {
        $(#[$doc])*
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $loss {
            $($(#[$field_doc])* $field: f64,)?
            /// Its factor in the sum of several losses.
            weight: f64,
        }

        impl Default for $loss {
            fn default() -> Self {
                Self { $($field: $default,)? weight: 1.0 }
            }
        }

        impl Config for $loss {
            const NAME: &str = $name;
            const VERSION: Option<u32> = Some(1);

            fn validate(&self) -> Result<()> {
                $(range::positive(stringify!($field), self.$field)?;)?
                range::not_negative("weight", self.weight)
            }
        }

        impl Loss for $loss {
            fn denominator(&self, target: &TargetKind) -> Result<Denominator> {
                match target {
                    TargetKind::Values { .. } => Ok(Denominator::Targets),
                    _ => Err(unsuited("numbers", target)),
                }
            }

            fn build(&self, graph: &mut Graph, guess: Value, truth: Value, _: &TargetKind) -> Result<Value> {
                Ok(graph.$method(guess, truth $(, self.$field as f32)?)?)
            }

            fn weight(&self) -> f64 {
                self.weight
            }
        }
    };
}

regression_loss! {
    /// The mean squared error, on the standardised target.
    Mse, "mse", squared_error
}

regression_loss! {
    /// The mean absolute error, on the standardised target.
    L1, "l1", absolute_error
}

regression_loss! {
    /// Half the squared error for small errors and linear for large ones, on the standardised target.
    Huber, "huber", huber_error,
    /// The error at which it turns linear.
    delta = 1.0
}

/// A yes-or-no cross-entropy, for each of a set of labels or for two classes.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BinaryCrossEntropy {
    /// How much a yes counts against a no. Of two classes, the second is the yes.
    positive_weight: f64,
    /// Its factor in the sum of several losses.
    weight: f64,
}

impl Default for BinaryCrossEntropy {
    fn default() -> Self {
        Self { positive_weight: 1.0, weight: 1.0 }
    }
}

impl Config for BinaryCrossEntropy {
    const NAME: &str = "binary_cross_entropy";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        range::positive("positive_weight", self.positive_weight)?;
        range::not_negative("weight", self.weight)
    }
}

impl Loss for BinaryCrossEntropy {
    fn denominator(&self, target: &TargetKind) -> Result<Denominator> {
        match target {
            TargetKind::MultiLabel { .. } => Ok(Denominator::Targets),
            TargetKind::Classes { labels } | TargetKind::Pixels { labels, .. } if labels.len() == 2 => {
                Ok(Denominator::Targets)
            }
            _ => Err(unsuited("two classes or a set of labels", target)),
        }
    }

    fn build(&self, graph: &mut Graph, outputs: Value, targets: Value, target: &TargetKind) -> Result<Value> {
        let positive_weight = self.positive_weight as f32;
        if matches!(target, TargetKind::MultiLabel { .. }) {
            return Ok(graph.binary_cross_entropy(outputs, targets, positive_weight)?);
        }
        // A softmax over two logits is the sigmoid of their difference.
        let settings = engine_nn::CrossEntropy { smoothing: 0.0, class_weights: vec![1.0, positive_weight] };
        Ok(graph.cross_entropy(outputs, targets, settings)?)
    }

    fn weight(&self) -> f64 {
        self.weight
    }
}
