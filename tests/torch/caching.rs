//! When a module is traced again, and when it is trained again.

use super::*;
use crate::training::{table, train, with_table};

const NET: &str = "from torch import nn\nfrom blocks import middle\nimport scale\n
def Net(in_features, num_outputs):
    return nn.Sequential(nn.Linear(in_features, scale.WIDTH), middle(), nn.Linear(scale.WIDTH, num_outputs))\n";

fn install(sandbox: &Sandbox, version: &str, width: usize) {
    let _ = std::fs::remove_dir_all(sandbox.path("site-packages"));
    sandbox.write("site-packages/scale.py", format!("WIDTH = {width}\n"));
    sandbox.write(&format!("site-packages/scale-{version}.dist-info/RECORD"), "scale.py,,\n");
    sandbox.write(
        &format!("site-packages/scale-{version}.dist-info/METADATA"),
        format!("Name: scale\nVersion: {version}\n"),
    );
}

#[test]
#[ignore = "needs PyTorch"]
fn an_edit_is_noticed_and_trains_again_only_if_it_changes_the_graph() {
    let sandbox = with_table();
    let blocks = |activation: &str| format!("from torch import nn\nmiddle = nn.{activation}\n");
    for (folder, activation) in [("nets", "Tanh"), ("other", "GELU")] {
        sandbox
            .write(&format!("{folder}/net.py"), NET)
            .write(&format!("{folder}/blocks.py"), blocks(activation));
    }
    install(&sandbox, "1.0", 6);
    let statuses = |folder: &str, fields: Value| {
        let model = json!({"type": "torch", "module": format!("{folder}/net.py:Net")});
        sandbox
            .pipeline(json!({"data": table("kind"), "model": train(with(json!({"model": model}), fields))}));
        let mut command = sandbox.command(&["run", "--json"]);
        command.env("ENGINE_PYTHON", python().get_program()).env("PYTHONPATH", sandbox.path("site-packages"));
        let call = Call::of(&mut command).succeeds();
        ["model.trace", "model"].map(|step| call.step(step)["status"].as_str().unwrap().to_owned())
    };
    let usual = || statuses("nets", json!({}));
    assert_eq!([usual(), usual()], [["ran", "ran"], ["cached", "cached"]]);
    let other_data = json!({"train_dataloader": {"batch_size": 7}, "train_split": "test"});
    assert_eq!(statuses("nets", other_data), ["cached", "ran"]);

    sandbox.write("nets/net.py", format!("# A remark.\n{NET}"));
    assert_eq!(usual(), ["ran", "cached"]);
    sandbox.write("nets/net.py", NET).write("nets/blocks.py", blocks("ReLU"));
    assert_eq!(usual(), ["ran", "ran"]);
    assert_eq!(statuses("other", json!({})), ["ran", "ran"]);
    install(&sandbox, "1.1", 6);
    assert_eq!(usual(), ["ran", "cached"]);
    install(&sandbox, "2.0", 7);
    assert_eq!(usual(), ["ran", "ran"]);
}

#[test]
#[ignore = "needs PyTorch"]
fn the_points_of_a_sweep_share_a_trace() {
    let sweep = json!({"optimizer.learning_rate": [0.1, 0.01], "train_dataloader.batch_size": [8, 16], "model.args.width": [4, 5]});
    let fields = json!({"model": module("plain", json!({})), "train_dataloader": {}, "sweep": sweep});
    let call = run(&with_table(), json!({"data": table("kind"), "model": train(fields)})).succeeds();
    let names = Vec::from_iter(call.json()["steps"].as_object().unwrap().keys().cloned());
    assert_eq!(
        Vec::from_iter(names.iter().filter(|name| name.contains("trace"))),
        ["model.trace", "model.trace-2"]
    );
}
