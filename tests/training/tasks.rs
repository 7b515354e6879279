//! Several datasets, heads and validation sets in one step.

use super::*;

/// A pipeline with 4 updates of `kind` and 8 of `price` in an epoch.
fn two_tasks(changes: Value) -> Value {
    let tasks = json!({"price": {"train_dataloader": {"batch_size": 13}}});
    let model = json!({"dataset": {"kind": {"ref": "data"}, "price": {"ref": "prices"}}, "tasks": tasks});
    json!({"data": table("kind"), "prices": table("price"), "model": train(with(model, changes))})
}

fn order(model: &Path) -> String {
    read_lines(model.join("history.jsonl"))
        .iter()
        .filter_map(|line| line["task"].as_str()?.chars().next())
        .collect()
}

#[test]
fn datasets_are_mixed_by_size_by_weight_or_in_turn() {
    let sandbox = with_table();
    let mixed = |changes| order(&sandbox.pipeline(two_tasks(changes)).run(&[]).succeeds().result("model"));
    assert_eq!(mixed(json!({"mix": "turns", "train_steps": 6})), "kpkpkp");

    let by_size = mixed(json!({"train_epochs": 3}));
    let epochs = [&by_size[..12], &by_size[12..24], &by_size[24..]];
    assert_eq!(epochs.map(|epoch| (epoch.matches('k').count(), epoch.len())), [(4, 12); 3]);
    assert_ne!(epochs[0], epochs[1]);

    let by_weight = mixed(json!({"mix": "weight", "tasks": {"kind": {"weight": 9}}, "train_steps": 500}));
    assert!((430..470).contains(&by_weight.matches('k').count()), "{by_weight}");
}

#[test]
fn each_task_trains_its_own_head_and_is_scored_by_itself() {
    let mut steps =
        two_tasks(json!({"train_epochs": 30, "validation_split": "test", "val_metric_name": "price/rmse"}));
    steps["kinds"] = eval("model", json!({"head": "kind"}));
    steps["costs"] = eval("model", json!({"head": "price", "dataset": {"ref": "prices"}}));
    let sandbox = with_table();
    let call = sandbox.pipeline(steps).run(&[]).succeeds();
    let sizes = tensors(&call.result("model"))
        .into_iter()
        .filter(|(name, _)| name.ends_with("bias"))
        .map(|(name, bias)| format!("{name} {}", bias.len()));
    assert_eq!(
        sizes.collect::<Vec<_>>(),
        ["heads.kind.layers.1.bias 3", "heads.price.layers.1.bias 1", "layers.0.bias 6"]
    );

    let (report, [kinds, costs]) = (
        validations(&call.result("model")).pop().unwrap().1,
        ["kinds", "costs"].map(|step| call.metrics(step)),
    );
    assert_eq!((&report["kind/accuracy"], &report["price/rmse"]), (&kinds["accuracy"], &costs["rmse"]));
    assert!(kinds["accuracy"].as_f64().unwrap() > 0.5 && costs["r2"].as_f64().unwrap() > 0.9, "{report}");
    assert_eq!(report["loss"], (kinds["loss"].as_f64().unwrap() + costs["loss"].as_f64().unwrap()) / 2.0);
    sandbox.run(&["-o", "steps.kinds.head=null"]).fails(1, &["several heads", "`kind`, `price`"]);
}

#[test]
fn an_update_leaves_other_heads_alone_and_scales_with_its_loss_weight() {
    let sandbox = with_table();
    let after = |steps: u64, weight: f64| {
        let pipeline = two_tasks(
            json!({"mix": "turns", "train_steps": steps, "tasks": {"kind": {"loss_weight": weight}}}),
        );
        sandbox.pipeline(pipeline).run(&[]).succeeds().result("model")
    };
    let (start, once, weighted) = (after(0, 1.0), after(1, 1.0), after(1, 4.0));
    assert_eq!(tensors(&start)["heads.price.layers.1.weight"], tensors(&once)["heads.price.layers.1.weight"]);
    assert_close("the norm", &column(&weighted, "grad_norm"), &[4.0 * column(&once, "grad_norm")[0]], 1e-5);
}

#[test]
fn datasets_that_name_one_head_share_it() {
    let datasets = json!({
        "dataset": {"a": {"ref": "data"}, "b": {"ref": "data"}},
        "tasks": {"b": {"head": "a", "train_split": "validation"}},
    });
    let sandbox = with_table();
    let call = sandbox
        .pipeline(json!({"data": table("kind"), "model": train(datasets), "score": eval("model", json!({}))}))
        .run(&[])
        .succeeds();
    assert_eq!((tensors(&call.result("model")).len(), order(&call.result("model")).len()), (4, 6));
}

#[test]
fn a_shared_head_refuses_a_dataset_with_another_target() {
    let datasets =
        json!({"dataset": {"a": {"ref": "data"}, "b": {"ref": "prices"}}, "tasks": {"b": {"head": "a"}}});
    let prices = with(table("price"), json!({"drop": []}));
    let steps = json!({"data": table("kind"), "prices": prices, "model": train(datasets)});
    with_table().pipeline(steps).run(&[]).fails(1, &["has another target", "a `head` of its own"]);
}

#[test]
fn validation_sets_are_reported_apart_and_as_their_union() {
    let sandbox = with_table();
    sandbox.pipeline(json!({
        "data": table("kind"),
        "all": with(table("kind"), json!({"splits": {"test": 1}})),
        "model": train(json!({"validation_split": ["train", "validation", "test"]})),
        "apart": eval("model", json!({})),
        "together": eval("model", json!({"dataset": {"ref": "all"}, "seen_rows": "score"})),
    }));
    let call = sandbox.run(&[]).succeeds();
    let (_, report) = &validations(&call.result("model"))[0];
    for name in ["count", "accuracy", "f1"] {
        assert_eq!(
            (&report[name], &report[format!("test/{name}")]),
            (&call.metrics("together")[name], &call.metrics("apart")[name])
        );
    }
}
