//! Training states are kept and removed one by one.

use engine_train::nn::Key;
use serde_json::json;

use super::trainer;
use crate::sandbox::{Call, Sandbox};

fn run(sandbox: &Sandbox, updates: u64, more: &[&str]) -> Call {
    sandbox.run(&[&["-o", &format!("steps.model.train_steps={updates}")], more].concat()).succeeds()
}

/// The updates in each state that is stored.
fn states(sandbox: &Sandbox) -> Vec<u64> {
    let shelves = sandbox.path(".engine/states").read_dir().unwrap().flatten();
    let names = shelves.flat_map(|shelf| engine_workspace::durable::list(&shelf.path()).unwrap());
    names.map(|name| name[..12].parse().unwrap()).collect()
}

#[test]
fn a_run_keeps_the_states_that_it_saved_or_continued_from_and_no_others() {
    let sandbox = trainer();
    (1..=5).for_each(|updates| drop(run(&sandbox, updates, &[])));
    run(&sandbox, 3, &["-n", "kept"]);
    assert_eq!(states(&sandbox), [1, 2, 3, 4, 5]);
    sandbox.engine(&["gc", "--older-than", "0s"]).succeeds();
    assert_eq!(states(&sandbox), [2, 3]);
    assert_eq!(run(&sandbox, 7, &[]).step("model")["updates_run"], 4);
}

#[test]
fn the_states_of_older_runs_do_not_count_towards_the_size_of_the_newest() {
    let sandbox = trainer();
    let wide = ["-o", "steps.model.model.hidden=[200,200]"];
    (1..=6).for_each(|updates| drop(run(&sandbox, updates, &wide)));
    // Weights take 170 kB, and a state three times that.
    let cleaned = sandbox.engine(&["gc", "--max-size", "1.5MB", "--json"]).succeeds().json();
    assert!(cleaned["bytes_kept"].as_u64().unwrap() <= 1_500_000, "{cleaned}");
    assert_eq!(
        (states(&sandbox), run(&sandbox, 6, &wide).step("model")["status"].clone()),
        (vec![5, 6], json!("cached"))
    );
}

#[test]
fn removing_runs_in_any_order_leaves_exactly_the_states_of_the_others() {
    for seed in 0..3 {
        let sandbox = trainer();
        let mut left = Vec::from_iter(1..=4);
        left.iter().for_each(|updates| drop(run(&sandbox, *updates, &["-n", &format!("run{updates}")])));
        while !left.is_empty() {
            let gone = left.remove((Key::new(seed).uniform(left.len() as u64) * left.len() as f32) as usize);
            sandbox.engine(&["rm", &format!("run{gone}")]).succeeds();
            let used = (1..=4).filter(|state| left.contains(state) || left.contains(&(state + 1)));
            assert_eq!(states(&sandbox), Vec::from_iter(used), "with {left:?}");
        }
    }
}

#[test]
fn a_key_without_a_list_keeps_its_whole_shelf() {
    let sandbox = trainer();
    run(&sandbox, 1, &[]);
    run(&sandbox, 2, &["-n", "kept"]);
    run(&sandbox, 3, &[]);
    std::fs::remove_dir_all(sandbox.path(".engine/state-lists")).unwrap();
    sandbox.engine(&["gc", "--older-than", "0s"]).succeeds();
    assert_eq!(states(&sandbox), [1, 2, 3]);
}
