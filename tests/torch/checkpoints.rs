//! Checkpoints that no built-in family fits.

use super::*;

/// Has checkpoints.py train these, and compare each export in its library with the engine's predictions.
fn check(cases: &[&str]) {
    let printed = Sandbox::new()
        .python("tests/torch/checkpoints.py", &[&[env!("CARGO_BIN_EXE_engine")], cases].concat());
    println!("{printed}");
    assert_eq!(printed.matches("loads again").count(), cases.len(), "{printed}");
}

#[test]
#[ignore = "needs PyTorch"]
fn small_checkpoints_of_other_families_train_and_go_back() {
    check(&["electra", "qwen3", "neox-classifier", "t5", "timm", "segformer", "own-code"]);
}

mod long {
    #[test]
    #[ignore = "needs PyTorch, the network and ../shared, and takes long"]
    fn public_checkpoints_start_from_the_logits_of_transformers_and_learn() {
        let names = [
            "distilbert/distilbert-base-uncased",
            "FacebookAI/roberta-base",
            "facebook/dinov2-small",
            "microsoft/resnet-50",
        ];
        super::check(&names);
    }
}
