use crate::{assert_refused, classes, dataloader, fit, fit_with};
use engine_data::{DatasetWriter, InputKind, Preprocessing, Pretrained, Purpose, Split, Task, Tokenizer};
use serde_json::json;

fn sentences(texts: &[&str]) -> Split {
    let mut writer = DatasetWriter::in_memory();
    writer.texts("review", texts.iter().map(|text| Some(*text))).unwrap();
    writer.categories("mood", ["good", "bad"].into_iter().cycle().take(texts.len()).map(Some)).unwrap();
    writer.target(Task::Classification, &["mood"]).unwrap();
    writer.finish().unwrap().split("train").unwrap()
}

#[test]
fn a_batch_is_padded_to_the_bucket_of_its_own_longest_text() {
    let (long, endless) = ("so ".repeat(70), "so ".repeat(300));
    let split = sentences(&["Good, so good", "", &long, "so", &endless]);
    let preprocessing = fit_with(&split, json!({"max_length": 256})).unwrap();
    assert_eq!(
        preprocessing.signature().inputs[0].kind,
        InputKind::Tokens { vocabulary: 3, max_length: 256 }
    );
    let loader = dataloader(json!({"batch_size": 2})).build(&split, &preprocessing, Purpose::Score).unwrap();
    assert_eq!([0, 1, 2].map(|batch| loader.shape(batch).length), [8, 80, 256]);
    let (mut ids, mut lengths) = ([9; 16], [0; 2]);
    loader.fill_tokens(0, 0..2, 0, &mut ids, &mut lengths);
    assert_eq!((ids, lengths), ([0, 2, 1, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0], [4, 1]));
    assert_eq!(classes(&*loader, 0, 1), [1, 0]);
    assert!(loader.notes()[0].contains("1 text(s) reach the limit"));
}

#[test]
fn a_pretrained_tokenizer_travels_with_the_model_and_keeps_its_closing_token() {
    let folder = tempfile::tempdir().unwrap();
    let file = json!({
        "version": "1.0", "truncation": null, "padding": null, "added_tokens": [], "decoder": null,
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
            "vocab": {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "play": 3, "##ing": 4},
        },
    });
    std::fs::write(folder.path().join("tokenizer.json"), file.to_string()).unwrap();
    let pretrained = Pretrained {
        tokenizer: Some(Tokenizer::from_file(folder.path()).unwrap()),
        max_length: Some(5),
        ..Pretrained::default()
    };
    let checkpoint = Preprocessing::of_checkpoint(&pretrained, Some(vec!["b".into(), "a".into()])).unwrap();
    assert_eq!(checkpoint.signature().target.labels(), ["b", "a"]);
    assert_eq!(checkpoint.tokenizer().unwrap().encode_prompt("play").unwrap(), [1, 3]);
    let split = sentences(&["Playing", "play x play play play"]);
    let fitted = Preprocessing::fit(&split, &pretrained).unwrap();

    let (model, stored) = (tempfile::tempdir().unwrap(), serde_json::to_value(&fitted).unwrap());
    assert_refused(Preprocessing::load(stored.clone(), model.path()), &["tokenizer.json"]);
    fitted.write_files(model.path()).unwrap();
    let loader = crate::scoring(&split, &Preprocessing::load(stored, model.path()).unwrap()).unwrap();
    let (mut ids, mut lengths) = ([9; 10], [0; 2]);
    loader.fill_tokens(0, 0..2, 0, &mut ids, &mut lengths);
    assert_eq!((ids, lengths), ([1, 3, 4, 2, 0, 1, 3, 0, 3, 2], [4, 5]));
}

#[test]
fn the_limit_of_length_follows_the_texts_but_not_a_stray_giant() {
    let limit = |lengths: &[usize]| {
        let texts = Vec::from_iter(lengths.iter().map(|&words| "so ".repeat(words)));
        match fit(&sentences(&Vec::from_iter(texts.iter().map(String::as_str)))).signature().inputs[0].kind {
            InputKind::Tokens { max_length, .. } => max_length,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(limit(&[3, 50]), 256);
    assert_eq!(limit(&[3, 310]), 512);
    assert_eq!(limit(&[3000, 3100]), 4096);
    assert_eq!(limit(&[&[20; 200][..], &[50_000]].concat()), 2048);
}
