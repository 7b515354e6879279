//! The models, pretrained checkpoints, and the uses of a trained model.

mod against_transformers;
mod checkpoints;
mod declared;
mod exporting;
mod extending;
pub mod fixtures;
mod formula;
mod generating;
mod hub;
mod mistakes;
mod predicting;
mod pretrained;
mod references;
mod same_bytes;
mod settings;
