//! Graphs as files.

use engine_nn::models::{Cnn, Gpt, Readout, Text};
use engine_nn::{DType, Graph, Key, Mode, Parameters, Program, Result, Sizes, StoredGraph};
use serde_json::{Value, json};

use crate::check::{Case, mix, solo};

/// Texts and images, through most kinds of layer.
fn model(Sizes { batch, length }: Sizes) -> Result<Case> {
    let mut case = Case { graph: Graph::new(Mode::Training), inputs: Vec::new() };
    let (ids, lengths) =
        (case.integers(&[batch, length], |at| at as u32 % 11), case.integers(&[batch], |row| 2 + row as u32));
    let (images, graph) = (case.floats(&[batch, 6, 6, 2], mix), &mut case.graph);
    let gpt: Gpt =
        serde_json::from_value(json!({"width": 8, "layers": 1, "heads": 2, "dropout": 0.1})).unwrap();
    let cnn: Cnn = serde_json::from_value(json!({"channels": [4], "batch_norm": true})).unwrap();
    let text = gpt.build(
        graph,
        Text { ids, lengths: Some(lengths), vocabulary: 11, max_length: 32 },
        Readout::WholeText(3),
    )?;
    let (seen, hidden) = (cnn.build(graph, images, 3)?, graph.full(DType::F32, &[], f64::NEG_INFINITY));
    let logits = graph.add(text, seen).and_then(|logits| graph.maximum(logits, hidden))?;
    graph.set_output("logits", logits);
    Ok(case)
}

fn stored() -> StoredGraph {
    StoredGraph::trace(Sizes { batch: 2, length: 3 }, |sizes| Ok(model(sizes)?.graph)).unwrap()
}

fn error(bytes: &[u8]) -> String {
    StoredGraph::from_bytes(bytes)
        .and_then(|it| it.instantiate(Sizes { batch: 2, length: 5 }))
        .err()
        .unwrap()
        .to_string()
}

#[test]
fn a_stored_graph_gives_the_bits_of_a_built_one_at_other_sizes() {
    let stored = StoredGraph::from_bytes(&stored().to_bytes()).unwrap();
    for sizes in [Sizes { batch: 1, length: 1 }, Sizes { batch: 7, length: 20 }] {
        let [built, read] = [None, Some(stored.instantiate(sizes).unwrap())].map(|graph| {
            let case = model(sizes).unwrap();
            let case = Case { graph: graph.unwrap_or(case.graph), inputs: case.inputs };
            let logits = case.graph.output("logits").unwrap();
            let prepared = case.prepare(&[logits]);
            prepared.run(&mut solo(), &prepared.weights)
        });
        assert!(built == read && built.1.iter().any(|slope| *slope != 0.0));
    }
}

#[test]
fn bad_files_are_refused_with_the_cause() {
    let bytes = stored().to_bytes();
    let changed = |pointer: &str, value: Value| {
        let mut file: Value = serde_json::from_slice(&bytes).unwrap();
        *file.pointer_mut(pointer).unwrap() = value;
        error(file.to_string().as_bytes())
    };
    assert!(error(&bytes[..bytes.len() / 2]).starts_with("the graph is damaged: EOF"));
    assert!(error(&vec![b' '; StoredGraph::MOST_BYTES + 1]).starts_with("the graph is too large"));
    assert!(error(br#"{"version": 2, "other": 1}"#).contains("format 2, and this engine reads up to 1"));
    assert!(changed("/nodes/4/inputs/0", json!(99)).contains("node 4: there is no value 99"));
    assert!(changed("/nodes/4/op", json!({"fft": 1})).contains("node 4: unknown variant `fft`"));
    assert!(changed("/nodes/0/op/input/type/shape/1", json!(1u64 << 40)).contains("must have from 1 to"));
    assert_eq!(
        changed("/nodes/3/op/parameter/shape/1", json!(9)),
        "in layer `transformer`: cannot add the shapes [2, 5, 9] and [5, 8]"
    );
}

#[test]
fn what_has_no_form_in_a_file_is_named() {
    let trace = |build: fn(&mut Graph, Sizes) -> engine_nn::Value| {
        let traced = StoredGraph::trace(Sizes { batch: 2, length: 2 }, |sizes| {
            let mut graph = Graph::new(Mode::Evaluation);
            let y = build(&mut graph, sizes);
            graph.set_output("y", y);
            Ok(graph)
        });
        traced.unwrap_err().to_string()
    };
    assert!(
        trace(|graph, sizes| graph.iota(sizes.length.pow(3)))
            .contains("change with the batch size or the length")
    );
    assert!(trace(|graph, sizes| graph.iota(sizes.length.min(64))).contains("by 122 and 122"));
    assert!(
        trace(|graph, sizes| graph.vector(&vec![1.0; sizes.batch])).contains("change with the batch size")
    );
}

/// Changes one number of the file at a time. Whatever is still accepted has to run.
#[test]
fn no_changed_number_makes_a_panic() {
    fn numbers<'a>(json: &'a mut Value, found: &mut Vec<&'a mut Value>) {
        match json {
            Value::Array(items) => items.iter_mut().for_each(|item| numbers(item, found)),
            Value::Object(fields) => fields.values_mut().for_each(|field| numbers(field, found)),
            number => found.extend(number.is_u64().then_some(number)),
        }
    }
    let (file, key, mut ran) = (serde_json::to_value(stored()).unwrap(), Key::new(11), 0);
    for round in 0..3000 {
        let (mut file, mut places) = (file.clone(), Vec::new());
        numbers(&mut file, &mut places);
        let (place, choice) =
            (key.below(2 * round, places.len() as u64) as usize, key.below(2 * round + 1, 16) as usize);
        let old = places[place].as_u64().unwrap();
        *places[place] = json!(
            [0, 1, 2, 3, 4, old + 1, old.saturating_sub(1), old * 2, 1 << 32, u64::MAX]
                .get(choice)
                .unwrap_or(&key.below(round, 90))
        );
        let Ok(graph) = StoredGraph::from_bytes(file.to_string().as_bytes())
            .and_then(|it| it.instantiate(Sizes { batch: 2, length: 4 }))
        else {
            continue;
        };
        let (logits, Ok(parameters)) = (graph.output("logits").unwrap(), Parameters::of([&graph])) else {
            continue;
        };
        let plan = Program::new(graph.clone(), &parameters, &[logits], &[])
            .and_then(|program| engine_cpu::Plan::new(&program));
        if plan.is_ok_and(|plan| plan.memory() + parameters.flat_len() < 1 << 22) {
            let mut prepared = Case { graph, inputs: Vec::new() }.prepare(&[]);
            prepared.outputs = vec![logits];
            ran += usize::from(prepared.outcome(&mut solo(), &prepared.weights, false).is_ok());
        }
    }
    assert!(ran > 100, "{ran}");
}
