//! Choosing a token from logits.

use engine_core::{Error, Result};
use engine_train::range;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checkpoint::transformers::Generation;

/// What transformers takes for a `top_k` that is not given.
const CHECKPOINTS_TOP_K: usize = 50;

/// What a step asks for. The rest is the model's to say.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sampling {
    /// What the logits are divided by. At 0 the likeliest token is always taken. By default it is the model's,
    /// or 1. A checkpoint that has settings for generation but no `do_sample` makes it 0.
    temperature: Option<f64>,
    /// Draws among only this many of the likeliest tokens, or at 0 among all. By default it is the model's; else
    /// 50 for a checkpoint that has other settings for generation, and 0 for any other model.
    top_k: Option<usize>,
    /// Draws among only the likeliest tokens that have this probability together. It applies after `top_k`. By
    /// default it is the model's, or 1.
    top_p: Option<f64>,
    /// Draws among only the tokens that have this share of the likeliest one's probability. By default it is the
    /// model's, or 0.
    min_p: Option<f64>,
    /// Above 1, it makes the tokens that the text already has less likely. By default it is the model's, or 1.
    repetition_penalty: Option<f64>,
}

/// The same with nothing left open.
pub struct Sampler {
    temperature: f64,
    top_k: usize,
    top_p: f64,
    min_p: f64,
    pub repetition_penalty: f64,
}

impl Sampling {
    pub fn validate(&self) -> Result<()> {
        self.over(&Generation::default()).map(drop)
    }

    /// Whether tokens are drawn, if the step says anything about that.
    pub fn draws(&self) -> Option<bool> {
        let shapes_draws = self.top_k.is_some() || self.top_p.is_some() || self.min_p.is_some();
        self.temperature.map(|temperature| temperature > 0.0).or(shapes_draws.then_some(true))
    }

    /// A `model` that has any setting counts on the defaults of transformers for the others.
    pub fn over(&self, model: &Generation) -> Result<Sampler> {
        let is_silent = *model == Generation::default();
        let draws = self.draws().or(model.do_sample).unwrap_or(is_silent);
        let shaping = if draws { model } else { &Generation::default() };
        let sampler = Sampler {
            temperature: self.temperature.or(shaping.temperature).unwrap_or(if draws { 1.0 } else { 0.0 }),
            top_k: self.top_k.or(shaping.top_k).unwrap_or(if is_silent { 0 } else { CHECKPOINTS_TOP_K }),
            top_p: self.top_p.or(shaping.top_p).unwrap_or(1.0),
            min_p: self.min_p.or(shaping.min_p).unwrap_or(0.0),
            repetition_penalty: self.repetition_penalty.or(model.repetition_penalty).unwrap_or(1.0),
        };
        range::not_negative("temperature", sampler.temperature)?;
        range::positive("top_p", sampler.top_p)?;
        range::fraction("top_p", sampler.top_p)?;
        range::fraction("min_p", sampler.min_p)?;
        range::positive("repetition_penalty", sampler.repetition_penalty)?;
        Ok(sampler)
    }
}

impl Sampler {
    /// The token on which `draw`, from 0 up to 1, falls. One whose logit is minus infinity is ruled out.
    pub fn choose(&self, logits: &[f32], draw: f32) -> Result<u32> {
        let mut tokens: Vec<(u32, f32)> = (0..).zip(logits.iter().copied()).collect();
        let likeliest_first = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        let &(best, highest) =
            tokens.iter().min_by(|a, b| likeliest_first(a, b)).expect("a model has outputs");
        if !highest.is_finite() {
            return Err(Error::new("the settings leave no token to choose"));
        }
        if self.temperature == 0.0 {
            return Ok(best);
        }
        if (1..tokens.len()).contains(&self.top_k) {
            tokens.select_nth_unstable_by(self.top_k, likeliest_first);
            tokens.truncate(self.top_k);
        }
        // Selection leaves an order that may change with the standard library.
        if self.top_p < 1.0 || self.min_p > 0.0 || tokens.len() < logits.len() {
            tokens.sort_unstable_by(likeliest_first);
        }

        let weight = |logit: f32| libm::exp(f64::from(logit - highest) / self.temperature);
        let mut total = 0.0;
        let mut add = |logit: f32| {
            total += weight(logit);
            total
        };
        let sums: Vec<f64> = tokens.iter().map(|&(_, logit)| add(logit)).collect();
        let likely = tokens.partition_point(|&(_, logit)| weight(logit) >= self.min_p);
        let last = sums.partition_point(|&sum| sum < self.top_p * total).min(likely - 1);
        Ok(tokens[sums[..last].partition_point(|&sum| sum <= f64::from(draw) * sums[last])].0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 1000 evenly spread draws fall on each token, whose probabilities are 0.1, 0.5, 0.15 and 0.25.
    fn counts(temperature: f64, top_k: usize, top_p: f64) -> [usize; 4] {
        counts_of(&Sampler { temperature, top_k, top_p, min_p: 0.0, repetition_penalty: 1.0 })
    }

    fn counts_of(sampling: &Sampler) -> [usize; 4] {
        let (logits, mut counts) = ([0.1, 0.5, 0.15, 0.25].map(|it| libm::logf(it) + 7.0), [0; 4]);
        (0..1000).for_each(|draw| {
            counts[sampling.choose(&logits, (draw as f32 + 0.5) / 1000.0).unwrap() as usize] += 1
        });
        counts
    }

    #[test]
    fn tokens_are_drawn_as_often_as_the_settings_say() {
        assert_eq!(counts(1.0, 0, 1.0), [100, 500, 150, 250]);
        assert_eq!(counts(0.0, 0, 1.0), [0, 1000, 0, 0]);
        assert_eq!(counts(0.5, 0, 1.0), [29, 725, 65, 181]);
        assert_eq!(counts(1.0, 2, 1.0), [0, 667, 0, 333]);
        assert_eq!(counts(1.0, 0, 0.8), [0, 556, 167, 277]);
        assert_eq!(counts(1.0, 3, 0.8), [0, 667, 0, 333]);
        assert_eq!(counts(1.0, 9, 1e-9), [0, 1000, 0, 0]);
    }

    #[test]
    fn the_step_overrules_the_model_and_the_model_the_defaults() {
        use serde_json::{Value, json};
        let counts = |step: Value, model: Value| {
            let step: Sampling = serde_json::from_value(step).unwrap();
            counts_of(&step.over(&Generation::read(&model, step.draws()).unwrap()).unwrap())
        };
        assert_eq!(counts(json!({}), json!({"eos_token_id": 1})), [100, 500, 150, 250]);
        assert_eq!(counts(json!({}), json!({"temperature": 0.5})), [0, 1000, 0, 0]);
        assert_eq!(counts(json!({}), json!({"temperature": 0.5, "do_sample": true})), [29, 725, 65, 181]);
        assert_eq!(counts(json!({"top_k": 0}), json!({"temperature": 0.5, "top_k": 1})), [29, 725, 65, 181]);
        assert_eq!(counts(json!({"temperature": 0}), json!({"do_sample": true})), [0, 1000, 0, 0]);
        assert_eq!(counts(json!({}), json!({"do_sample": true, "min_p": 0.25})), [0, 556, 167, 277]);
        assert_eq!(counts(json!({"top_p": 0.7}), json!({"min_p": 0.25})), [0, 667, 0, 333]);
    }
}
