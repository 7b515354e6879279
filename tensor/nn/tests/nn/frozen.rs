use engine_backend::{ArrayRef, Handle};
use engine_cpu::Cpu;
use engine_nn::{Activation, Convolution, Linear, Mode, Pooling, Program, Value, passes};

use crate::case::Feed;
use crate::check::{Case, mix, prepare, solo};

fn network(case: &mut Case, examples: &[usize]) -> engine_nn::Result<Value> {
    let image =
        case.floats(&[examples.len(), 8, 8, 2], |index| mix(examples[index / 128] * 128 + index % 128));
    let graph = &mut case.graph;
    let x = graph.convolution("body.first", image, Convolution::new(32, 3).padding(1))?;
    let x = graph.batch_norm("body.norm", x)?;
    let x = graph.activate(x, Activation::Relu);
    let x = graph.dropout(x, 0.5)?;
    let x = graph.convolution("body.second", x, Convolution::new(32, 3).padding(1))?;
    let x = graph.max_pool(x, Pooling::tiles(2))?;
    let x = graph.global_average_pool(x)?;
    let y = graph.linear("head", x, Linear::new(3))?;
    graph.multiply(y, y)
}

#[test]
fn remembered_examples_skip_the_frozen_layers_and_give_the_same_bits() {
    let run = |examples: &[usize], frozen: &str, cpu: &mut Cpu| {
        let it = prepare(Mode::Training, |case| network(case, examples));
        let frozen = it
            .parameters
            .iter()
            .map(|parameter| parameter.name.clone())
            .filter(|name| name.starts_with(frozen));
        let graph = passes::freeze(it.graph.clone(), &frozen.collect()).unwrap();
        let program = Program::new(graph, &it.parameters, &[], &it.objectives).unwrap();
        let mut work = Feed::new(cpu, &program, &it.inputs, it.shard).unwrap();
        (work.is_watched, work.repeats) = (true, Some(0));
        let gradient =
            it.gradient(cpu, ArrayRef { host: &it.weights, handle: Handle::default() }, &work).unwrap();
        (
            gradient,
            work.kernels.into_inner().unwrap().into_iter().filter(|kernel| *kernel == "convolution").count(),
        )
    };

    let cpu = &mut solo().remembering(5 * 32 * 4);
    for (examples, convolutions) in
        [(&[0, 1, 2][..], 2), (&[3, 1], 2), (&[3, 0, 2, 1], 0), (&[4, 5], 2), (&[5, 4], 2), (&[2], 0)]
    {
        assert_eq!(
            run(examples, "body", cpu),
            (run(examples, "body", &mut solo()).0, convolutions),
            "{examples:?}"
        );
    }
    let cpu = &mut solo().remembering(usize::MAX);
    assert_eq!(
        [0, 1].map(|_| run(&[0, 1], "body.second", cpu).1),
        [2, 2],
        "what follows trained layers changes"
    );
}
