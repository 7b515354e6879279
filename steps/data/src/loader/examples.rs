//! The loader of every dataset in which a row is an example.

use super::images::{Images, Paint, fill_mask};
use super::order::{Order, Turn};
use super::source::Source;
use super::targets::Targets;
use super::values::Values;
use super::{BatchShape, DefaultDataloader, Loader, Purpose};
use crate::augment::{Augmentation, Mix, Patch, View};
use crate::{Preprocessing, Split};
use engine_core::{Part, Result};
use engine_random::Key;
use std::ops::Range;

pub(super) struct Examples {
    split: Split,
    order: Order,
    inputs: Vec<Source>,
    targets: Option<Targets>,
    augmentations: Vec<(Part<dyn Augmentation>, Key)>,
    /// The height and width of the first image input, which masks and mixing go by.
    image_size: [usize; 2],
    notes: Vec<String>,
}

impl Examples {
    pub fn new(
        config: &DefaultDataloader,
        split: &Split,
        preprocessing: &Preprocessing,
        purpose: Purpose,
    ) -> Result<Self> {
        let mut notes = Vec::new();
        let inputs =
            preprocessing.inputs.iter().map(|rule| Source::new(split, preprocessing, rule, &mut notes));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let augmentations = match purpose {
            Purpose::Train { seed } => {
                let keys = (0..).map(|index| Key::new(seed).named("augment").at(index));
                config.augment.iter().cloned().zip(keys).collect()
            }
            Purpose::Score | Purpose::Predict => Vec::new(),
        };
        let [height, width, _] = preprocessing.images().next().map_or([0; 3], |image| image.shape());
        let mut order = config.order(split.len(), purpose)?;
        if config.group_by_length {
            order.group_by(|example| padded_length(&inputs, example));
        }
        let targets =
            (purpose != Purpose::Predict).then(|| Targets::new(split, preprocessing)).transpose()?;
        if let Some(Targets::Values(values)) = &targets {
            notes.extend_from_slice(&values.notes);
        }
        Ok(Self {
            split: split.clone(),
            order,
            inputs,
            targets,
            augmentations,
            image_size: [height, width],
            notes,
        })
    }

    fn view(&self, turn: Turn, size: [usize; 2]) -> View {
        let mut view = View::plain(size);
        for (augmentation, key) in &self.augmentations {
            augmentation.apply(key.at(turn.epoch).at(turn.position as u64), &mut view);
        }
        view
    }

    fn mixes_examples(&self) -> bool {
        self.augmentations.iter().any(|(augmentation, _)| augmentation.mixes())
    }

    /// The example that is mixed in comes from anywhere in the epoch, so the batch size does not matter.
    fn partner(&self, turn: Turn, mix: &Mix) -> Turn {
        let position = mix.partner.below(0, self.order.len() as u64) as usize;
        self.order.turns_in(turn.epoch, position..position + 1).next().expect("the range has one position")
    }

    /// The example that is mixed in, if any, and the weight that the first one keeps.
    fn mixed_with(&self, turn: Turn) -> Option<(usize, f32)> {
        self.view(turn, self.image_size).mix.map(|mix| (self.partner(turn, &mix).example, mix.weight))
    }

    /// Pairs the turns of some rows with their parts of `out`.
    #[inline]
    fn each<'a, T>(
        &self,
        batch: u64,
        rows: Range<usize>,
        out: &'a mut [T],
        size: usize,
    ) -> impl Iterator<Item = (Turn, &'a mut [T])> {
        assert_eq!(out.len(), rows.len() * size, "the slice does not fit {} rows", rows.len());
        self.order.turns(batch, rows).zip(out.chunks_exact_mut(size))
    }

    fn fill_image(&self, images: &Images, turn: Turn, out: &mut [f32]) {
        let size = [images.shape[0], images.shape[1]];
        let view = self.view(turn, size);
        images.fill(&self.split, turn.example, &view, Paint::Replace, out);
        if let Some(mix) = view.mix {
            let partner = self.partner(turn, &mix);
            let paint = mix.patch.map_or(Paint::Blend(mix.weight), Paint::Patch);
            images.fill(&self.split, partner.example, &self.view(partner, size), paint, out);
        }
    }
}

fn padded_length(inputs: &[Source], example: usize) -> usize {
    inputs.iter().map(|input| input.padded_length(example)).max().unwrap_or(0)
}

impl Loader for Examples {
    fn examples(&self) -> Option<usize> {
        Some(self.order.examples_per_epoch())
    }

    fn batches_per_epoch(&self) -> Option<u64> {
        Some(self.order.batches_per_epoch)
    }

    fn shape(&self, batch: u64) -> BatchShape {
        let rows = self.order.rows(batch);
        let has_tokens = self.inputs.iter().any(|input| input.padded_length(0) > 0);
        let turns = self.order.turns(batch, 0..if has_tokens { rows } else { 0 });
        BatchShape {
            rows,
            length: turns.map(|turn| padded_length(&self.inputs, turn.example)).max().unwrap_or(0),
        }
    }

    fn notes(&self) -> &[String] {
        &self.notes
    }

    fn fill_floats(&self, batch: u64, rows: Range<usize>, input: usize, out: &mut [f32]) {
        match &self.inputs[input] {
            Source::Features(features) => {
                self.each(batch, rows, out, features.width)
                    .for_each(|(turn, out)| features.fill(&self.split, turn.example, out));
            }
            Source::Array { values, width } => {
                self.each(batch, rows, out, *width).for_each(|(turn, out)| {
                    out.copy_from_slice(self.split.example(values, *width, turn.example))
                });
            }
            Source::ScaledArray { storage, scaling } => {
                for (turn, out) in self.each(batch, rows, out, scaling.len()) {
                    let values = self.split.array_row(storage, turn.example).zip(scaling);
                    out.iter_mut()
                        .zip(values)
                        .for_each(|(out, (value, scaling))| *out = scaling.apply(value));
                }
            }
            Source::Images(images) => {
                self.each(batch, rows, out, images.shape.iter().product())
                    .for_each(|(turn, out)| self.fill_image(images, turn, out));
            }
            Source::Texts { .. } | Source::Tokens { .. } => panic!("input {input} is tokens"),
        }
    }

    fn unchanging_examples(&self) -> Option<usize> {
        self.augmentations.is_empty().then(|| self.order.len())
    }

    fn fill_positions(&self, batch: u64, rows: Range<usize>, out: &mut [u32]) {
        self.each(batch, rows, out, 1).for_each(|(turn, out)| out[0] = turn.example as u32);
    }

    fn longest_padding(&self) -> Option<usize> {
        let limits = self.inputs.iter().filter_map(|source| match source {
            Source::Texts { max_length, .. } => Some(Some(*max_length)),
            Source::Tokens { .. } => Some(None),
            _ => None,
        });
        limits.min().flatten()
    }

    fn fill_tokens(
        &self,
        batch: u64,
        rows: Range<usize>,
        input: usize,
        ids: &mut [u32],
        lengths: &mut [u32],
    ) {
        let padded = (ids.len() / rows.len().max(1)).max(1);
        for ((turn, out), length) in self.each(batch, rows, ids, padded).zip(lengths) {
            let tokens = match &self.inputs[input] {
                Source::Texts { tokens, .. } => &tokens[turn.example][..],
                Source::Tokens { ids, length } => self.split.example(ids, *length, turn.example),
                _ => panic!("input {input} is not tokens"),
            };
            out[..tokens.len()].copy_from_slice(tokens);
            out[tokens.len()..].fill(0);
            *length = tokens.len() as u32;
        }
    }

    fn fill_classes(&self, batch: u64, rows: Range<usize>, out: &mut [u32]) {
        match &self.targets {
            Some(Targets::Classes(classes)) => {
                self.each(batch, rows, out, 1).for_each(|(turn, out)| out[0] = classes[turn.example])
            }
            Some(Targets::Tokens { length, ids }) => {
                self.each(batch, rows, out, *length).for_each(|(turn, out)| {
                    out.copy_from_slice(self.split.example(ids, *length, turn.example))
                });
            }
            Some(Targets::Masks { shape, pixels, classes }) => {
                let size = self.image_size;
                let mask =
                    |turn: Turn| (self.split.example(pixels, shape[0] * shape[1], turn.example), *shape);
                for (turn, out) in self.each(batch, rows, out, size[0] * size[1]) {
                    let view = self.view(turn, size);
                    fill_mask(mask(turn), classes, &view, Patch::whole(size), out);
                    if let Some(mix @ Mix { patch: Some(patch), .. }) = view.mix {
                        let partner = self.partner(turn, &mix);
                        fill_mask(mask(partner), classes, &self.view(partner, size), patch, out);
                    }
                }
            }
            _ => panic!("the target is not classes"),
        }
    }

    fn fill_values(&self, batch: u64, rows: Range<usize>, out: &mut [f32]) {
        let Some(Targets::Values(Values { scaled: values, width, .. })) = &self.targets else {
            panic!("the target is not values")
        };
        for (turn, out) in self.each(batch, rows, out, *width) {
            out.copy_from_slice(&values[turn.example * width..][..*width]);
            if let Some((partner, weight)) = self.mixed_with(turn) {
                out.iter_mut()
                    .zip(&values[partner * width..])
                    .for_each(|(out, other)| *out = weight * *out + (1.0 - weight) * other);
            }
        }
    }

    fn fill_exact_values(&self, batch: u64, rows: Range<usize>, out: &mut [f64]) -> bool {
        let Some(Targets::Values(Values { exact, width, .. })) = &self.targets else { return false };
        let has_them = !exact.is_empty() && !self.mixes_examples();
        if has_them {
            self.each(batch, rows, out, *width)
                .for_each(|(turn, out)| out.copy_from_slice(&exact[turn.example * width..][..*width]));
        }
        has_them
    }

    fn mixes(&self) -> bool {
        matches!(self.targets, Some(Targets::Classes(_))) && self.mixes_examples()
    }

    fn fill_mix(&self, batch: u64, rows: Range<usize>, second: &mut [u32], weights: &mut [f32]) {
        let Some(Targets::Classes(classes)) = &self.targets else { panic!("the target is not classes") };
        for ((turn, second), weight) in self.each(batch, rows, second, 1).zip(weights) {
            let partner;
            (partner, *weight) = self.mixed_with(turn).unwrap_or((turn.example, 1.0));
            second[0] = classes[partner];
        }
    }
}
