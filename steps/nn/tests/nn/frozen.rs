use std::sync::Arc;

use engine_nn::{
    Activation, Arena, Convolution, Graph, Key, Linear, Memo, Mode, Parameters, Plan, Pooling, Shard, Value,
};

use crate::check::{mix, solo};

fn network(examples: usize, mode: Mode) -> engine_nn::Result<(Graph, [Value; 2])> {
    let mut graph = Graph::new(mode);
    let image = graph.input(&[examples, 8, 8, 2]);
    let x = graph.convolution("body.first", image, Convolution::new(32, 3).padding(1))?;
    let x = graph.batch_norm("body.norm", x)?;
    let x = graph.activate(x, Activation::Relu);
    let x = graph.dropout(x, 0.5)?;
    let x = graph.convolution("body.second", x, Convolution::new(32, 3).padding(1))?;
    let x = graph.max_pool(x, Pooling::tiles(2))?;
    let x = graph.global_average_pool(x)?;
    let y = graph.linear("head", x, Linear::new(3))?;
    let squares = graph.multiply(y, y)?;
    Ok((graph, [image, squares]))
}

#[test]
fn remembered_examples_skip_the_frozen_layers_and_give_the_same_bits() {
    let parameters = Parameters::of([&network(1, Mode::training()).unwrap().0]).unwrap();
    let weights = parameters.initial(Key::new(1));
    let run = |examples: &[usize], frozen: &str, memo: Option<&Arc<Memo>>| {
        let frozen =
            parameters.iter().map(|parameter| parameter.name.clone()).filter(|name| name.starts_with(frozen));
        let (graph, [image, squares]) =
            network(examples.len(), Mode { frozen: frozen.collect(), ..Mode::training() }).unwrap();
        let mut plan = Plan::training(graph, &parameters, squares, &[]).unwrap();
        memo.into_iter().for_each(|memo| plan.remember_in(Arc::clone(memo)));
        let (mut arena, mut gradient, mut convolutions) = (Arena::default(), vec![0.0; weights.len()], 0);
        let pixels = plan.input(&mut arena, image).iter_mut().enumerate();
        pixels.for_each(|(index, pixel)| *pixel = mix(examples[index / 128] * 128 + index % 128));
        let count = |call: engine_nn::Executed| convolutions += usize::from(call.operation == "convolution");
        plan.run_watched(&solo(), &mut arena, (&weights, &mut gradient), Shard::whole(Key::new(0)), count);
        (gradient, convolutions)
    };

    let memo = Arc::new(Memo::new(5 * 32 * 4));
    for (examples, convolutions) in
        [(&[0, 1, 2][..], 2), (&[3, 1], 2), (&[3, 0, 2, 1], 0), (&[4, 5], 2), (&[5, 4], 2), (&[2], 0)]
    {
        assert_eq!(
            run(examples, "body", Some(&memo)),
            (run(examples, "body", None).0, convolutions),
            "{examples:?}"
        );
    }
    let memo = Arc::new(Memo::new(usize::MAX));
    assert_eq!(
        [0, 1].map(|_| run(&[0, 1], "body.second", Some(&memo)).1),
        [2, 2],
        "what follows trained layers changes"
    );
}
