use super::{fit, open, run, strings};
use crate::sandbox::Sandbox;
use engine_data::{Dataloader, DefaultDataloader, IGNORED, Preprocessing, Purpose, Split};
use serde_json::json;

const ALPHABET: &str = "abcdefghijklmnopqrstuvwxyz0123";

/// Each window of an epoch as its input and its target, decoded.
fn windows(split: &Split, preprocessing: &Preprocessing, purpose: Purpose, epoch: u64) -> Vec<[String; 2]> {
    let loader = DefaultDataloader::with_batch_size(1).build(split, preprocessing, purpose).unwrap();
    let batches = loader.batches_per_epoch().unwrap();
    let window = |batch| {
        let (mut ids, mut length, mut targets) = ([0; 4], [0], [0; 4]);
        loader.fill_tokens(batch, 0..1, 0, &mut ids, &mut length);
        loader.fill_classes(batch, 0..1, &mut targets);
        assert!(targets[length[0] as usize..].iter().all(|&target| target == IGNORED));
        [ids, targets]
            .map(|ids| preprocessing.tokenizer().unwrap().decode(&ids[..length[0] as usize]).unwrap())
    };
    (epoch * batches..(epoch + 1) * batches).map(window).collect()
}

#[test]
fn splits_are_stretches_and_scoring_predicts_each_token_once() {
    let sandbox = Sandbox::new();
    let fields =
        json!({"path": "a.txt", "context": 4, "splits": {"test": 0.2, "validation": 0.2, "train": 0.6}});
    let dataset = open(run(sandbox.write("a.txt", ALPHABET), "data::text", fields));
    let split = |name| dataset.split(name).unwrap();
    assert_eq!(
        ["train", "validation", "test"].map(|name| strings(&split(name), "text")),
        ["abcdefghijklmnopqr", "stuvwx", "yz0123"]
    );
    let bytes = open(sandbox.run(&["-o", "steps.data.tokenizer=bytes"]));
    assert_eq!(
        windows(&bytes.split("test").unwrap(), &fit(&bytes), Purpose::Score, 0),
        [["yz01", "z012"], ["2", "3"]]
    );
    assert_eq!(windows(&split("train").sample(2, 0), &fit(&dataset), Purpose::Score, 0).len(), 2);

    let mut starts = std::collections::BTreeSet::new();
    for [input, target] in
        (0..20).flat_map(|epoch| windows(&split("train"), &fit(&dataset), Purpose::Train { seed: 1 }, epoch))
    {
        assert!(input.len() == 4 && input[1..] == target[..3] && ALPHABET[..18].contains(&target));
        starts.insert(input);
    }
    assert_eq!(starts.len(), 14);
}

#[test]
fn a_model_reads_another_text_with_its_own_tokenizer() {
    let sandbox = Sandbox::new();
    let text = |content: &str, tokenizer| {
        open(run(
            sandbox.write("a.txt", content),
            "data::text",
            json!({"path": "a.txt", "context": 4, "tokenizer": tokenizer}),
        ))
    };
    let model = fit(&text("\u{feff}abé\r\n", "chars"));
    assert_eq!(model.tokenizer().unwrap().encode("\nabé").unwrap(), [0, 1, 2, 3]);
    assert_eq!(
        windows(&text("éba", "bytes").split("train").unwrap(), &model, Purpose::Score, 0),
        [["éb", "ba"]]
    );
    assert_eq!(
        windows(&text("az", "chars").split("train").unwrap(), &model, Purpose::Score, 0),
        [["a", "\u{fffd}"]]
    );
    assert!(model.tokenizer().unwrap().encode_prompt("az").unwrap_err().to_string().contains("'z'"));
}

#[test]
fn bad_text_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", b"one\ntw\xff").write("b.txt", "fine").write("tokenizer.json", "{}");
    run(&sandbox, "data::text", json!({"path": "a.txt"})).fails(1, &["a.txt, line 2", "`encoding`"]);
    run(&sandbox, "data::text", json!({"path": "b.txt", "tokenizer": "char"}))
        .fails(2, &["did you mean `chars`"]);
    run(&sandbox, "data::text", json!({"path": "b.txt", "tokenizer": "tokenizer.json"}))
        .fails(1, &["tokenizer.json", "not a usable tokenizer"]);
}

#[test]
fn a_folder_gives_its_gzipped_texts_and_not_those_of_a_workspace() {
    let sandbox = Sandbox::new();
    let gzipped =
        b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\x2b\x29\xcf\x07\x00\x66\x8a\xca\x11\x03\x00\x00\x00";
    sandbox.write("texts/a.txt", "one").write("texts/b.TXT.gz", gzipped);
    sandbox.write("texts/ws/format", "1").write("texts/ws/results/output.txt", "three");
    let dataset = open(run(&sandbox, "data::text", json!({"path": "texts"})));
    assert_eq!(strings(&dataset.split("train").unwrap(), "text"), "one\ntwo\n");
}
