//! The models that a pipeline can name beyond `mlp`, checkpoints from elsewhere, and the uses of a trained
//! model: [`predict`], `generate` and [`export`].
//!
//! A model of one's own implements [`engine_train::model::Model`], and a layer of the `graph` model
//! implements [`Layer`]. With the feature `dfdx`, the module of that name trains any dfdx module.

mod checkpoint;
mod declared;
#[cfg(feature = "dfdx")]
pub mod dfdx;
pub mod export;
mod generate;
mod hub;
mod parts;
pub mod predict;
mod pretrained;
mod ready;
mod torch;

pub use checkpoint::ROLE as CHECKPOINT_ROLE;
pub use declared::{Layer, Site};
pub use ready::ReadyModel;

/// Adds the models, their layers, the `hf://` addresses and the steps `predict` and `generate`.
pub fn register(registry: &mut engine_core::Registry) {
    parts::register(registry);
    declared::register(registry);
    registry.part::<dyn engine_train::model::Model, pretrained::Pretrained>(|part| part);
    torch::register(registry);
    registry.resolver("hf", hub::Hub);
    registry.step::<predict::Predict>();
    registry.step::<generate::Generate>();
}
