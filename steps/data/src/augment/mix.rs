//! Augmentations that put two examples in one. Where several are listed, the first that is drawn applies.

use super::{Augmentation, Mix, Patch, View, check_fraction};
use crate::{InputKind, Preprocessing, Signature, TargetKind};
use engine_core::{Config, Error, Result};
use engine_random::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Blends an image with another, and their targets likewise.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Mixup {
    /// The first example's share is drawn from Beta(alpha, alpha).
    alpha: f64,
    /// The chance that an example is mixed.
    probability: f64,
}

impl Default for Mixup {
    fn default() -> Self {
        Self { alpha: 0.2, probability: 1.0 }
    }
}

impl Config for Mixup {
    const NAME: &str = "mixup";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        validate(self.alpha, self.probability)
    }
}

impl Augmentation for Mixup {
    fn apply(&self, key: Key, view: &mut View) {
        view.mix = view.mix.or_else(|| draw(key, self.alpha, self.probability));
    }

    fn mixes(&self) -> bool {
        true
    }

    fn check(&self, signature: &Signature, _preprocessing: &Preprocessing) -> Result<()> {
        if matches!(signature.target, TargetKind::Pixels { .. }) {
            return Err(
                Error::new("`mixup` cannot blend masks").hint("`cutmix` moves them with their images")
            );
        }
        check_only_images(Self::NAME, signature)
    }
}

/// Pastes in a rectangle of another image. Targets are mixed by area, and masks are pasted too.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Cutmix {
    /// The share of the area that stays is drawn from Beta(alpha, alpha).
    alpha: f64,
    /// The chance that an example is mixed.
    probability: f64,
}

impl Default for Cutmix {
    fn default() -> Self {
        Self { alpha: 1.0, probability: 1.0 }
    }
}

impl Config for Cutmix {
    const NAME: &str = "cutmix";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        validate(self.alpha, self.probability)
    }
}

impl Augmentation for Cutmix {
    fn apply(&self, key: Key, view: &mut View) {
        let Some(mix) = draw(key, self.alpha, self.probability).filter(|_| view.mix.is_none()) else {
            return;
        };
        let [(top, bottom), (left, right)] = [0, 1].map(|axis| {
            let size = view.size[axis];
            let half = (size as f32 * (1.0 - mix.weight).sqrt() / 2.0) as usize;
            let centre = key.named("centre").below(axis as u64, size as u64) as usize;
            (centre.saturating_sub(half), size.min(centre + half))
        });
        // The image's edge may cut the patch, so the weight comes from what is left of it.
        let weight = 1.0 - ((bottom - top) * (right - left)) as f32 / (view.size[0] * view.size[1]) as f32;
        view.mix = Some(Mix { weight, patch: Some(Patch { top, bottom, left, right }), ..mix });
    }

    fn mixes(&self) -> bool {
        true
    }

    fn check(&self, signature: &Signature, _preprocessing: &Preprocessing) -> Result<()> {
        check_only_images(Self::NAME, signature)
    }
}

fn validate(alpha: f64, probability: f64) -> Result<()> {
    if alpha <= 0.0 {
        return Err(Error::new("must be above 0").at("alpha"));
    }
    check_fraction(probability, "probability")
}

fn check_only_images(name: &str, signature: &Signature) -> Result<()> {
    match signature.inputs.iter().find(|input| !matches!(input.kind, InputKind::Image { .. })) {
        Some(input) => {
            Err(Error::new(format!("`{name}` mixes only images, and the model also takes `{}`", input.name)))
        }
        None => Ok(()),
    }
}

fn draw(key: Key, alpha: f64, probability: f64) -> Option<Mix> {
    (f64::from(key.uniform(0)) < probability).then(|| Mix {
        partner: key.named("partner"),
        weight: symmetric_beta(key.named("weight"), alpha),
        patch: None,
    })
}

/// Student's t with `2 * alpha` degrees of freedom, by the polar method, maps onto Beta(alpha, alpha).
fn symmetric_beta(key: Key, alpha: f64) -> f32 {
    let radius = (libm::pow(1.0 - f64::from(key.uniform(0)), -1.0 / alpha) - 1.0).min(1e100).sqrt();
    let t = radius * libm::cos(std::f64::consts::TAU * f64::from(key.uniform(1)));
    (0.5 + 0.5 * t / (1.0 + t * t).sqrt()) as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_have_the_mean_and_variance_of_the_beta_distribution() {
        for alpha in [0.001, 0.2, 1.0, 8.0] {
            let gaps: Vec<f64> =
                (0..20_000).map(|draw| f64::from(symmetric_beta(Key::new(draw), alpha)) - 0.5).collect();
            let (mean, variance) =
                (gaps.iter().sum::<f64>() / 2e4, gaps.iter().map(|gap| gap * gap).sum::<f64>() / 2e4);
            assert!(
                mean.abs() < 0.01 && (variance * 4.0 * (2.0 * alpha + 1.0) - 1.0).abs() < 0.03,
                "{alpha}: {mean} {variance}"
            );
        }
    }
}
