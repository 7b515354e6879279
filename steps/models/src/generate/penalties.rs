//! What the text so far does to the logits of its next token.

use std::collections::BTreeSet;

use crate::checkpoint::transformers::Generation;

pub struct Penalties<'a> {
    pub model: &'a Generation,
    pub repetition: f32,
    pub end_tokens: &'a [u32],
    /// The number of tokens in the prompt.
    pub prompt: usize,
}

impl Penalties<'_> {
    /// Lowers the logits of the tokens that `text` has, and rules out those that must not follow it.
    pub fn apply(&self, text: &[u32], logits: &mut [f32]) {
        if self.repetition != 1.0 {
            for &token in BTreeSet::from_iter(text) {
                if let Some(logit) = logits.get_mut(token as usize) {
                    *logit = if *logit < 0.0 { *logit * self.repetition } else { *logit / self.repetition };
                }
            }
        }
        for token in self.banned(text) {
            if let Some(logit) = logits.get_mut(token as usize) {
                *logit = f32::NEG_INFINITY;
            }
        }
    }

    fn banned(&self, text: &[u32]) -> Vec<u32> {
        let model = self.model;
        let ngrams = model.no_repeat_ngram_size.filter(|&size| size > 0).map(|size| text.windows(size));
        let bad_words = model.bad_words_ids.iter().flatten().map(Vec::as_slice);
        let bad_words = bad_words.filter(|word| !matches!(word, [token] if self.end_tokens.contains(token)));
        let sequences = ngrams.into_iter().flatten().chain(bad_words).filter_map(<[u32]>::split_last);
        let mut banned: Vec<u32> =
            sequences.filter(|(_, start)| text.ends_with(start)).map(|it| *it.0).collect();

        banned.extend(model.suppress_tokens.iter().flatten());
        if text.len() == self.prompt {
            banned.extend(model.begin_suppress_tokens.iter().flatten());
        }
        let shortest =
            model.min_new_tokens.map(|count| self.prompt.saturating_add(count)).or(model.min_length);
        if shortest.is_some_and(|shortest| text.len() < shortest) {
            banned.extend(self.end_tokens);
        }
        banned
    }
}
