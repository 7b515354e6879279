//! Small changes to bytes, text and JSON, drawn towards the values at which parsers break.

use engine_random::Key;
use serde_json::{Value, json};

const EDGES: [u64; 12] =
    [0, 1, 2, 3, 127, 255, 65_536, (1 << 31) - 1, (1 << 32) - 1, 1 << 32, (1 << 63) - 1, u64::MAX];

/// The random choices of one case.
pub struct Draws {
    key: Key,
    count: u64,
}

impl Draws {
    pub fn new(purpose: &str, case: u64) -> Self {
        Draws { key: Key::new(case).named(purpose), count: 0 }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.count += 1;
        self.key.below(self.count, bound as u64) as usize
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    /// Up to `most` of the words, end to end.
    pub fn phrase(&mut self, words: &[&str], most: usize) -> String {
        (0..=self.below(most)).map(|_| *self.pick(words)).collect()
    }

    /// Makes a few changes, half of them near the ends, where headers and footers are.
    pub fn bytes(&mut self, original: &[u8], words: &[&str]) -> Vec<u8> {
        let mut bytes = original.to_vec();
        for _ in 0..=self.below(3) {
            let near = self.below(bytes.len().min(160) + 1);
            let at = [near, bytes.len() - near, self.below(bytes.len() + 1), self.below(bytes.len() + 1)];
            let at = *self.pick(&at);
            let (edge, width) = (*self.pick(&EDGES), *self.pick(&[1, 2, 4, 8]));
            let (removed, added): (usize, Vec<u8>) = match self.below(10) {
                0..3 => (1, Vec::from_iter(bytes.get(at).map(|byte| byte ^ 1 << self.below(8)))),
                3 => (width, edge.to_le_bytes()[..width].into()),
                4 => (width, edge.to_be_bytes()[8 - width..].into()),
                5 => (self.below(3), edge.to_string().into()),
                6 => (*self.pick(&[1, 2, 9, bytes.len()]), Vec::new()),
                7 => (
                    0,
                    bytes.iter().copied().skip(self.below(bytes.len() + 1)).take(self.below(40)).collect(),
                ),
                _ => (self.below(2), (*self.pick(words)).into()),
            };
            bytes.splice(at..bytes.len().min(at + removed), added);
        }
        bytes
    }

    /// A value of any type.
    pub fn value(&mut self, words: &[&str]) -> Value {
        match self.below(12) {
            0..4 => json!(self.pick(&EDGES)),
            4 => json!(self.pick(&[-1.0, 0.5, 1e-320, 1e300, -0.0])),
            5 => self.pick(&[json!(null), json!(true), json!([]), json!({})]).clone(),
            6 => (0..=self.below(2)).map(|_| self.value(words)).collect(),
            7 | 8 => json!({*self.pick(words): self.value(words)}),
            9 => self.phrase(words, 4).into(),
            _ => json!(self.pick(words)),
        }
    }

    /// Replaces, removes, adds or transplants a few values anywhere in a tree.
    pub fn json(&mut self, original: &Value, words: &[&str]) -> Value {
        let mut root = original.clone();
        for _ in 0..=self.below(2) {
            let mut pointers = Vec::new();
            list_pointers(&root, String::new(), &mut pointers);
            let other = root.pointer(self.pick::<String>(&pointers)).unwrap().clone();
            let new = if self.below(4) == 0 { other } else { self.value(words) };
            match (root.pointer_mut(self.pick::<String>(&pointers)).unwrap(), self.below(3)) {
                (Value::Object(fields), 0) => _ = fields.insert((*self.pick(words)).into(), new),
                (Value::Object(fields), 1) => fields.retain(|_, _| self.below(4) > 0),
                (Value::Array(items), 0) => items.push(new),
                (Value::Array(items), 1) => _ = items.pop(),
                (place, _) => *place = new,
            }
        }
        root
    }
}

fn list_pointers(value: &Value, own: String, all: &mut Vec<String>) {
    let mut inner = |name: &str, value| {
        list_pointers(value, format!("{own}/{}", name.replace('~', "~0").replace('/', "~1")), all)
    };
    match value {
        Value::Object(fields) => fields.iter().for_each(|(name, value)| inner(name, value)),
        Value::Array(items) => items.iter().enumerate().for_each(|(at, item)| inner(&at.to_string(), item)),
        _ => {}
    }
    all.push(own);
}
