//! A `graph` whose encoders start from checkpoints.

use engine_core::{Error, Part, Registry, Result};
use engine_data::{Pretrained, Signature};
use engine_nn::Parameter;
use engine_train::model::Origin;

use super::Declared;
use super::block::at;
use super::nested::Encoder;

/// The origin in which each pretrained encoder has its checkpoint's architecture and weights, if there is one.
pub(super) fn of_encoders(mut model: Declared, registry: &Registry) -> Result<Option<Origin>> {
    let (mut preprocessing, mut checkpoints) = (Pretrained::default(), Vec::new());
    for (position, (name, layer)) in model.layers.layers_mut().enumerate() {
        let blame = move |error: Error| at(position, error.at("model"));
        let Some(&Encoder { ref model, width }) = layer.downcast() else { continue };
        let Some(origin) = model.origin(registry).map_err(blame)? else { continue };
        preprocessing = combine(preprocessing, origin.preprocessing).map_err(blame)?;
        *layer = Part::new(Encoder { model: origin.architecture, width }, |part| part);
        checkpoints.push((name + ".", origin.weights, blame));
    }
    if checkpoints.is_empty() {
        return Ok(None);
    }

    let weights = move |signature: &Signature, parameter: &Parameter| {
        let found = checkpoints.iter().find(|(layer, ..)| parameter.name.starts_with(layer));
        let Some((layer, weights, blame)) = found else { return Ok(None) };
        let signature = Signature { target: Encoder::target(0), inputs: signature.inputs.clone() };
        weights(&signature, &Parameter { name: parameter.name[layer.len()..].into(), ..parameter.clone() })
            .map_err(blame)
    };
    Ok(Some(Origin {
        architecture: Part::new(model, |part| part),
        preprocessing,
        weights: Box::new(weights),
    }))
}

/// A model reads all its texts in one way, and all its images.
fn combine(earlier: Pretrained, next: Pretrained) -> Result<Pretrained> {
    fn agreed<T: PartialEq>(what: &str, earlier: Option<T>, next: Option<T>) -> Result<Option<T>> {
        if earlier.is_some() && next.is_some() && earlier != next {
            return Err(Error::new(format!("this checkpoint and an earlier one differ in their {what}")));
        }
        Ok(earlier.or(next))
    }
    Ok(Pretrained {
        tokenizer: agreed("tokenizers", earlier.tokenizer, next.tokenizer)?,
        max_length: earlier.max_length.into_iter().chain(next.max_length).min(),
        image_size: agreed("image sizes", earlier.image_size, next.image_size)?,
        image_statistics: agreed("image statistics", earlier.image_statistics, next.image_statistics)?,
    })
}
