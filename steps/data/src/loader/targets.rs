//! A split's targets, in the model's order of labels.

use super::IGNORED;
use super::features::{describe_unseen, find_labels, positions};
use super::values::Values;
use crate::dataset::schema::{Span, Storage};
use crate::preprocessing::target::Target;
use crate::{Preprocessing, Split};
use engine_core::{Error, Result};

pub(super) enum Targets {
    Classes(Vec<u32>),
    Values(Values),
    /// `classes` maps each stored byte to the model's class.
    Masks {
        shape: [usize; 2],
        pixels: Span,
        classes: Box<[u32; 256]>,
    },
    Tokens {
        length: usize,
        ids: Span,
    },
}

impl Targets {
    pub fn new(split: &Split, preprocessing: &Preprocessing) -> Result<Self> {
        let column = |name| {
            split
                .dataset()
                .column(name)
                .map_err(|error| error.context("the dataset lacks the model's target"))
        };
        match &preprocessing.target {
            Target::Classes { column: name, labels } => {
                let column = column(name)?;
                let Storage::Category { cells, names, .. } = &column.storage else {
                    return Err(column.mismatch("categories"));
                };
                let classes = find_labels(split, names, labels);
                if let Some(unseen) = describe_unseen(split, (*cells, names), &classes) {
                    return Err(Error::new(format!(
                        "target `{name}`: {unseen}, so the model has no such class"
                    ))
                    .hint("`relabel` in the dataset's step maps one spelling to another"));
                }
                let class =
                    |cell: f64| classes.get(cell as usize).copied().flatten().filter(|_| !cell.is_nan());
                Ok(Self::Classes(split.cells(*cells).map(|cell| class(cell).unwrap_or(IGNORED)).collect()))
            }
            Target::Numbers { columns, scaling } => {
                preprocessing.check_units(split, columns.iter())?;
                Values::of_numbers(split, columns, scaling).map(Self::Values)
            }
            Target::Array { column: name, width, scaling } => {
                Values::of_arrays(split, column(name)?, *width, scaling).map(Self::Values)
            }
            Target::MultiLabel { column: name, labels } => {
                let column = column(name)?;
                let Storage::Array { labels: own, values: span, .. } = &column.storage else {
                    return Err(column.mismatch("sets of labels"));
                };
                let (places, width) = (place_labels(name, own, labels)?, labels.len());
                let mut values = vec![0.0; split.len() * width];
                for (example, out) in values.chunks_exact_mut(width).enumerate() {
                    let row = split.example::<f32>(span, own.len(), example);
                    places.iter().zip(row).for_each(|(&place, &value)| out[place as usize] = value);
                }
                Ok(Self::Values(Values::unscaled(values, width)))
            }
            Target::Pixels { column: name, labels, .. } => {
                let column = column(name)?;
                let Storage::Mask { shape, labels: own, pixels, .. } = &column.storage else {
                    return Err(column.mismatch("masks"));
                };
                let places = place_labels(name, own, labels)?;
                let classes =
                    Box::new(std::array::from_fn(|byte| places.get(byte).copied().unwrap_or(IGNORED)));
                Ok(Self::Masks { shape: *shape, pixels: pixels.clone(), classes })
            }
            Target::Tokens { column: name, vocabulary, .. } => {
                let (length, ids) = token_column(split, name, *vocabulary)?;
                Ok(Self::Tokens { length, ids })
            }
            Target::NextToken => Err(Error::new("a model of running text cannot take other inputs")),
        }
    }
}

/// Where the model has each of a column's labels.
fn place_labels(column: &str, own: &[String], labels: &[String]) -> Result<Vec<u32>> {
    let places = positions(own.iter().map(String::as_str), labels).into_iter().zip(own);
    let unknown = |label| {
        Error::unknown("label", label, labels).context(format!("the model cannot predict `{column}`"))
    };
    places.map(|(place, label)| place.ok_or_else(|| unknown(label))).collect()
}

/// The row length and the IDs of a column of tokens that a model of this vocabulary can take.
pub(super) fn token_column(split: &Split, name: &str, model_vocabulary: usize) -> Result<(usize, Span)> {
    let column = split.dataset().column(name)?;
    let Storage::Tokens { length, vocabulary, ids } = &column.storage else {
        return Err(column.mismatch("token IDs"));
    };
    if *vocabulary > model_vocabulary {
        return Err(Error::new(format!(
            "`{name}` has {vocabulary} token IDs, and the model has {model_vocabulary}"
        )));
    }
    Ok((*length, ids.clone()))
}
