//! The architectures as parts: each checks its settings, and that the data suits it.

mod bert;
mod cnn;
mod gpt;
mod llama;
mod lora;
mod ports;
mod resnet;
mod transformer;
mod unet;
mod vit;

use engine_core::Registry;
use engine_train::model::Model;

pub use self::bert::BertModel;
pub use self::gpt::GptModel;
pub use self::llama::LlamaModel;
pub use self::lora::{Adapted, Adapters};
pub use self::resnet::ResNetModel;
pub use self::vit::VitModel;

pub fn register(registry: &mut Registry) {
    registry.part::<dyn Model, cnn::CnnModel>(|part| part);
    registry.part::<dyn Model, ResNetModel>(|part| part);
    registry.part::<dyn Model, unet::UNetModel>(|part| part);
    registry.part::<dyn Model, GptModel>(|part| part);
    registry.part::<dyn Model, LlamaModel>(|part| part);
    registry.part::<dyn Model, BertModel>(|part| part);
    registry.part::<dyn Model, VitModel>(|part| part);
    registry.part::<dyn Model, Adapted>(|part| part);
}
