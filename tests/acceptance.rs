//! The pipelines in `../shared/pipelines` reach their scores on real data.

use serde_json::Value;

use crate::sandbox::{Sandbox, repository};

/// Where Debian's `dataset-fashion-mnist` puts it.
const FASHION_MNIST: &str = "steps.data.path=/usr/share/datasets/fashion-mnist";

fn reaches_its_score(name: &str) {
    let (sandbox, folder) = (Sandbox::new(), repository().join("../shared/pipelines"));
    let mut command = sandbox.command(&["run", "--json"]);
    command.arg(folder.join(format!("{name}.json")));
    if name.starts_with("fashion") {
        command.args(["-o", FASHION_MNIST]);
    }
    // Downloads need this machine's proxies, certificates and cache of models.
    command.envs(std::env::vars_os().filter(|(name, _)| name != "ENGINE_WORKSPACE"));
    let metrics = crate::sandbox::Call::of(&mut command).succeeds().metrics("score");

    let scores: Value = serde_json::from_slice(&std::fs::read(folder.join("scores.json")).unwrap()).unwrap();
    let goal = &scores[name];
    let score = metrics[goal["metric"].as_str().unwrap()].as_f64().unwrap();
    let reached = goal["at_least"]
        .as_f64()
        .map_or_else(|| score <= goal["at_most"].as_f64().unwrap(), |least| score >= least);
    assert!(reached, "{metrics} falls short of {goal}");
}

macro_rules! pipelines {
    ($($test:ident: $needs:literal),* $(,)?) => {$(
        #[test]
        #[ignore = $needs]
        fn $test() {
            reaches_its_score(&stringify!($test).replace('_', "-"));
        }
    )*};
}

pipelines! {
    penguins: "needs ../shared",
    housing: "needs ../shared",
    adult: "needs ../shared",
    fashion_mlp: "needs ../shared and Fashion-MNIST",
    fashion_cnn: "needs ../shared and Fashion-MNIST",
    shakespeare: "needs ../shared",
    nuclei: "needs ../shared",
    ants_bees: "needs ../shared and the network",
    sst2: "needs ../shared and the network",
}
