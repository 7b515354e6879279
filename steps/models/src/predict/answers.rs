//! From one example's outputs to its cells.

use engine_core::{Error, Result};
use engine_data::{Preprocessing, TargetKind};
use engine_train::Head;
use engine_train::metric::predicted_class;

use super::rows::Rows;

/// The columns that [`write`] fills, or for masks the last of those that [`Masks`](super::masks::Masks) does.
pub fn columns(target: &TargetKind, top: Option<usize>) -> Result<Vec<String>> {
    let each = |what: &'static str| target.labels().iter().map(move |label| format!("{what}_{label}"));
    let ranked = |rank| {
        ["label", "probability"].map(|name| if rank == 1 { name.into() } else { format!("{name}_{rank}") })
    };
    Ok(match (target, top) {
        (TargetKind::Classes { labels }, Some(top)) => (1..=top.min(labels.len())).flat_map(ranked).collect(),
        (_, Some(_)) => return Err(Error::new("only a model that chooses a class has `top` classes")),
        (TargetKind::Classes { .. }, _) => ranked(1).into_iter().chain(each("probability")).collect(),
        (TargetKind::MultiLabel { .. }, _) => {
            ["labels".into()].into_iter().chain(each("probability")).collect()
        }
        (TargetKind::Values { names }, _) => names.clone(),
        (TargetKind::Pixels { .. }, _) => ["mask".into()].into_iter().chain(each("share")).collect(),
        (TargetKind::NextToken { .. }, _) => {
            return Err(Error::new("this is a language model").hint("use the `generate` step"));
        }
    })
}

/// Writes the cells for a target that has one row of outputs an example.
pub fn write(rows: &mut Rows, outputs: &mut [f32], head: &Head, top: Option<usize>) {
    let (target, labels) = (&head.signature.target, head.signature.target.labels());
    match target {
        TargetKind::Values { .. } => return write_values(rows, outputs, &head.preprocessing),
        TargetKind::Classes { .. } => {
            let mut ranks = vec![predicted_class(outputs)];
            if let Some(top) = top {
                ranks = (0..outputs.len()).collect();
                ranks.sort_by(|&a, &b| outputs[b].total_cmp(&outputs[a]));
                ranks.truncate(top);
            }
            softmax(outputs, outputs[ranks[0]]);
            for class in ranks {
                rows.text(&labels[class]);
                rows.number(outputs[class]);
            }
        }
        TargetKind::MultiLabel { .. } => {
            let found = labels.iter().zip(&*outputs).filter(|(_, logit)| **logit > 0.0);
            rows.list(&found.map(|(label, _)| label.as_str()).collect::<Vec<_>>());
            outputs.iter_mut().for_each(|output| *output = 1.0 / (1.0 + libm::expf(-*output)));
        }
        _ => {}
    }
    if top.is_none() {
        outputs.iter().for_each(|&output| rows.number(output));
    }
}

fn write_values(rows: &mut Rows, outputs: &[f32], preprocessing: &Preprocessing) {
    let is_exact = preprocessing.predicts_f64();
    for value in preprocessing.unscaled(outputs) {
        if is_exact { rows.exact_number(value) } else { rows.number(value as f32) }
    }
}

fn softmax(logits: &mut [f32], highest: f32) {
    logits.iter_mut().for_each(|logit| *logit = libm::expf(*logit - highest));
    let total: f64 = logits.iter().map(|&weight| f64::from(weight)).sum();
    logits.iter_mut().for_each(|weight| *weight = (f64::from(*weight) / total) as f32);
}
