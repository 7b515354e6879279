//! Traces that are made up or damaged.

use engine_aten::{Tensor, Trace};
use engine_formats::safetensors::Reader;
use engine_nn::{DType, Graph, Key, Mode, Parameters, Program, Sizes};
use ndarray::{ArrayD, Axis, Slice};

use super::*;
use crate::case::{Case, solo};

/// A trace that grows, with what ndarray makes of each node.
struct Chain {
    nodes: Vec<Value>,
    arrays: Vec<ArrayD<f32>>,
}

impl Chain {
    fn push(&mut self, op: &str, mut args: Value, array: ArrayD<f32>) {
        args["self"] = json!({"tensor": self.nodes.len().saturating_sub(1)});
        self.nodes
            .push(json!({"op": op, "args": args, "results": [{"dtype": "f32", "shape": array.shape()}]}));
        self.arrays.push(array.as_standard_layout().into_owned());
    }

    fn grow(&mut self, mut below: impl FnMut(usize) -> usize) {
        let x = self.arrays.last().unwrap().clone();
        let (mut shape, axis) = (x.shape().to_vec(), below(x.ndim()));
        let other = (0..self.arrays.len())
            .rev()
            .skip(below(2))
            .find(|&at| self.arrays[at].broadcast(&*shape).is_some());
        match (below(7), other) {
            (0, _) => {
                let mut order = Vec::from_iter(0..x.ndim());
                order.swap(axis, below(x.ndim()));
                self.push("permute", json!({"dims": order}), x.permuted_axes(order));
            }
            (1, _) if x.ndim() > 1 => {
                let joined = shape.remove(axis);
                shape[axis.saturating_sub(1)] *= joined;
                self.push("view", json!({"size": shape}), x.into_shape_with_order(shape).unwrap());
            }
            (2, _) if x.ndim() < 6 => {
                let part = (1..=below(4) + 1).rfind(|part| shape[axis] % part == 0).unwrap();
                shape[axis] /= part;
                shape.insert(axis + below(2), part);
                self.push("view", json!({"size": shape}), x.into_shape_with_order(shape).unwrap());
            }
            (3, _) if shape[axis] == 1 => {
                shape[axis] = 3;
                self.push("expand", json!({}), x.broadcast(shape).unwrap().to_owned());
            }
            (4, _) => {
                let (start, step) = (below(shape[axis].div_ceil(2)), 1 + below(2));
                let part =
                    x.slice_axis(Axis(axis), Slice::new(start as isize, None, step as isize)).to_owned();
                self.push("slice", json!({"dim": axis, "start": start, "step": step}), part);
            }
            (5, _) => {
                self.push("sum", json!({"dim": [axis]}), x.sum_axis(Axis(axis)).insert_axis(Axis(axis)))
            }
            (_, Some(other)) => self.push(
                "sub",
                json!({"other": {"tensor": other}, "alpha": 2}),
                &x - &self.arrays[other] * 2.0,
            ),
            _ => {}
        }
    }
}

#[test]
fn views_that_are_only_noted_give_what_ndarray_does() {
    for seed in 0..400 {
        let (key, mut draws) = (Key::new(seed), 0..);
        let mut below = |bound: usize| key.below(draws.next().unwrap(), bound as u64) as usize;
        let mut chain = Chain { nodes: Vec::new(), arrays: Vec::new() };
        chain.push("arange", json!({}), ndarray::Array::range(0.0, 144.0, 1.0).into_dyn());
        chain.push(
            "view",
            json!({"size": []}),
            chain.arrays[0].to_shape(vec![4, 6, 1, 6]).unwrap().into_owned(),
        );
        (0..14).for_each(|_| chain.grow(&mut below));
        let variant = json!({"guards": [], "nodes": chain.nodes, "outputs": {"y": chain.nodes.len() - 1}, "changes": {}});
        let file = json!({"format": 1, "state": {}, "mixes_examples": false, "evaluation": [variant]});
        let (trace, mut graph) = (
            Trace::read(file.to_string().as_bytes(), |_| unreachable!()).unwrap(),
            Graph::new(Mode::Evaluation),
        );
        let outputs = trace.lower(&mut graph, &Default::default(), Sizes { batch: 1, length: 1 }).unwrap();
        let (y, mut case) =
            (outputs["y"].to_value(&mut graph).unwrap(), Case { graph, inputs: Vec::new() }.prepare(&[]));
        case.outputs = vec![y];
        assert_eq!(case.run(&mut solo(), &[]).0, chain.arrays.last().unwrap().as_slice().unwrap(), "{file}");
    }
}

fn numbers<'a>(json: &'a mut Value, found: &mut Vec<&'a mut Value>) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(|item| numbers(item, found)),
        Value::Object(fields) => fields.values_mut().for_each(|field| numbers(field, found)),
        number => found.extend(number.is_i64().then_some(number)),
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn padding_is_skipped_and_no_changed_number_makes_a_panic() {
    let sandbox = Sandbox::new();
    let call =
        run(&sandbox, fixtures::steps(&fixtures::reviews(&sandbox), module("Reader", json!({})), json!({})))
            .succeeds();
    let profiled = with_torch(&sandbox, &["run", "--profile", "--force", "model"]).succeeds().stderr;
    assert!(
        ["forward pack", "forward attention"].iter().all(|kernel| profiled.contains(kernel)),
        "{profiled}"
    );

    let folder = call.result("model").join("attachments/model");
    let constants = Reader::open(&folder.join("constants.safetensors")).unwrap();
    let mut whole: Value =
        serde_json::from_slice(&std::fs::read(folder.join("graph.json")).unwrap()).unwrap();
    whole["evaluation"] = json!([]);
    let (key, mut built) = (Key::new(5), 0);
    for round in 0..1500 {
        let (mut file, mut places) = (whole.clone(), Vec::new());
        numbers(&mut file, &mut places);
        let place = key.below(2 * round, places.len() as u64) as usize;
        *places[place] = json!(key.below(2 * round + 1, 14) as i64 - 3);
        let Ok(trace) = Trace::read(file.to_string().as_bytes(), |name| Ok(constants.doubles(name).unwrap()))
        else {
            continue;
        };
        let mut graph = Graph::new(Mode::Training);
        let inputs = [("review", &[2, 5][..]), ("review.lengths", &[2])].map(|(name, shape)| {
            let input = graph.input(name, DType::I32, shape);
            (name.to_owned(), Tensor::new(&graph, input))
        });
        let Ok(outputs) = trace.lower(&mut graph, &inputs.into(), Sizes { batch: 2, length: 5 }) else {
            continue;
        };
        let (Ok(logits), Ok(parameters)) = (outputs["main"].to_value(&mut graph), Parameters::of([&graph]))
        else {
            continue;
        };
        built += usize::from(
            Program::new(graph, &parameters, &[logits], &[])
                .and_then(|it| engine_cpu::Plan::new(&it))
                .is_ok(),
        );
    }
    assert!(built > 100, "{built}");

    sandbox.engine(&["export", "model", "copy"]).succeeds();
    sandbox.write("copy/attachments/model/graph.json", r#"{"format": 2}"#);
    sandbox.engine(&["predict", "copy", "reviews.csv"]).fails(2, &["graph.json", "it has format 2"]);
    std::fs::remove_dir_all(sandbox.path("copy/attachments")).unwrap();
    sandbox.engine(&["predict", "copy", "reviews.csv"]).fails(2, &["lacks `attachments/model`"]);
}
