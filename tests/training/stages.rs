//! Steps that go on from others through `init`.

use super::*;

#[test]
fn two_stages_with_the_optimizers_state_equal_one_run() {
    let stage =
        |changes| train(with(json!({"train_dataloader": {"shuffle": false}, "train_epochs": 2}), changes));
    let sandbox = with_table();
    sandbox.pipeline(json!({
        "data": table("kind"),
        "first": stage(json!({"save_optimizer": true})),
        "second": stage(json!({"init": {"ref": "first"}, "init_optimizer": true})),
        "afresh": stage(json!({"init": {"ref": "first"}})),
        "whole": stage(json!({"train_epochs": 4})),
    }));
    let call = sandbox.run(&[]).succeeds();
    assert_eq!(tensors(&call.result("second")), tensors(&call.result("whole")));
    assert_ne!(tensors(&call.result("afresh")), tensors(&call.result("whole")));

    sandbox
        .run(&["-o", "steps.first.save_optimizer=false"])
        .fails(2, &["no optimizer state", "`save_optimizer`"]);
    sandbox
        .run(&["-o", r#"steps.second.optimizer={"type": "sgd", "momentum": 0.9}"#])
        .fails(1, &["the same kind of optimizer"]);
    sandbox
        .run(&["-o", "steps.afresh.model.hidden=[7]"])
        .fails(1, &["`layers.0.weight` has the shape [6, 3] in the file and [7, 3]"]);
}

#[test]
fn a_new_target_gets_a_new_head_on_the_old_backbone_and_preprocessing() {
    let sandbox = with_table();
    sandbox.pipeline(json!({
        "data": table("kind"),
        "prices": with(table("price"), json!({"splits": {"train": 1}})),
        "first": train(json!({})),
        "second": train(json!({
            "dataset": {"ref": "prices"},
            "init": {"ref": "first"},
            "freeze": {"parameters": "backbone"},
        })),
    }));
    let call = sandbox.run(&[]).fails(0, &["newly initialised: `layers.1.bias`, `layers.1.weight`"]);
    let [first, second] = ["first", "second"]
        .map(|step| (tensors(&call.result(step)), read_json(call.result(step).join("model.json"))));
    assert_eq!(first.0["layers.0.weight"], second.0["layers.0.weight"]);
    assert_eq!(second.0["layers.1.bias"].len(), 1);
    assert_eq!(first.1["preprocessing"]["inputs"], second.1["preprocessing"]["inputs"]);
}
