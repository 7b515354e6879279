//! Architectures. Each is a config, and a function from inputs to outputs that adds layers to a graph.
//!
//! Where a family has public checkpoints, its parameters have their names.

mod bert;
mod cnn;
mod gpt;
mod llama;
mod mlp;
mod resnet;
mod transformer;
mod unet;
mod vit;

pub use bert::Bert;
pub use cnn::Cnn;
pub use gpt::Gpt;
pub use llama::{Llama, RopeScaling};
pub use mlp::Mlp;
pub use resnet::{ResNet, Stem};
pub use transformer::{Readout, Sizes, Text};
pub use unet::UNet;
pub use vit::Vit;
