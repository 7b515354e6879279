use engine_nn::Precision::{Bf16, F32, Int16};
use engine_nn::{
    Activation, Attention, Convolution, CrossEntropy, Init, Interpolation, Linear, Mode, NUMERICS_VERSION,
    Pooling, Precision, Qkv, passes,
};

use crate::check::{Prepared, mix, prepare, solo};
use crate::output_loss::{CLASSES, classifier};

/// The digests of each numerics version, from 1 on. A line stays as it is: other bits get a new one.
const PINNED: [[u64; 6]; NUMERICS_VERSION as usize] = [
    [
        0x7494b314717c5f4d,
        0xf1bf8820cf89a549,
        0x89b95441e243c23a,
        0xfcf4dba14798e303,
        0x2d7df11e90bd72a5,
        0x1ea6bad8b67f2ff,
    ],
    [
        0xad2a054bc2b3cf48,
        0xa5da978e1691c849,
        0x8d5db9c1a1365c53,
        0xfcf4dba14798e303,
        0x2d7df11e90bd72a5,
        0x1ea6bad8b67f2ff,
    ],
];

/// The other tests compare the instruction sets of one machine. This one compares machines, and releases.
#[test]
fn a_graph_of_every_kind_of_kernel_gives_the_bits_of_the_numerics_version() {
    let (current, earlier) = PINNED.split_last().unwrap();
    let (layers, wide) = (all_layers(), classifier([270, 40], Linear::new(CLASSES)));
    let long = prepare(Mode::Training, |case| {
        let x = case.operand("x", &[1, 260, 3 * 64]);
        case.graph.attention(Qkv::Joined(x), Attention { causal: true, ..Attention::new(1) })
    });
    let cases =
        [(&layers, F32), (&layers, Bf16), (&layers, Int16), (&wide, F32), (&wide, Int16), (&long, Int16)];
    assert_eq!(cases.map(digest), *current, "raise `NUMERICS_VERSION`, and add a line");
    assert!(!earlier.contains(current));
}

fn all_layers() -> Prepared {
    prepare(Mode::Training, |case| {
        let (image, ids) =
            (case.floats(&[3, 12, 12, 3], mix), case.integers(&[3, 36], |index| index as u32 % 50));
        let (lengths, graph) = (case.integers(&[3], |row| 36 - 7 * row as u32), &mut case.graph);
        let x = graph.convolution("direct", image, Convolution::new(40, 3).padding(1))?;
        let x = graph.convolution("winograd", x, Convolution::new(72, 3).padding(1))?;
        let x = graph.batch_norm("batch", x)?;
        let x = graph.max_pool(x, Pooling::tiles(4))?;
        let x = graph.activate(x, Activation::Relu);
        let x = graph.convolution("depthwise", x, Convolution::new(72, 3).padding(1).groups(72))?;
        let x = graph.convolution("grouped", x, Convolution::new(72, 3).padding(1).groups(24))?;
        let x = graph.convolution("even", x, Convolution::new(72, 2))?;
        let x = graph.resize(x, [6, 6], Interpolation::Bilinear)?;
        let x = graph.reshape(x, &[3, 36, 72])?;
        let tokens = graph.matrix("tokens", [50, 72], Init::Normal(0.5))?;
        let embedded = graph.rows_of_matrix(tokens, ids);
        let x = graph.add(x, embedded)?;
        let joined = graph.linear("qkv", x, Linear::new(216))?;
        let rotary = graph.rotary(&[1.0, 0.1], 36, None);
        let joined = graph.rotate(joined, rotary)?;
        let layer = Attention { causal: true, lengths: Some(lengths), dropout: 0.1, ..Attention::new(2) };
        let mut x = graph.attention(Qkv::Joined(joined), layer)?;
        for (name, activation) in
            [("gelu", Activation::Gelu), ("silu", Activation::Silu), ("tanh", Activation::Tanh)]
        {
            let y = graph.linear(name, x, Linear::new(400))?;
            let y = graph.activate(y, activation);
            let y = graph.linear(&format!("{name}.down"), y, Linear::new(72))?;
            let y = graph.dropout(y, 0.1)?;
            x = graph.layer_norm(&format!("{name}.norm"), y, 1e-5, true)?;
        }
        let logits = graph.project(x, tokens)?;
        graph.cross_entropy(logits, ids, CrossEntropy { smoothing: 0.1, ..CrossEntropy::default() })
    })
}

fn digest((prepared, precision): (&Prepared, Precision)) -> u64 {
    let prepared = prepared.after(|graph| passes::set_precision(graph, precision));
    prepared.assert_same_bits_everywhere();
    let (losses, gradient) = prepared.run(&mut solo(), &prepared.weights);
    let numbers = prepared.parameters.iter().flat_map(|parameter| parameter.export(&gradient)).chain(losses);
    let digest = numbers
        .inspect(|number| assert!(number.is_finite()))
        .fold(engine_nn::Key::new(0), |key, number| key.at(number.to_bits().into()));
    digest.bits(0)
}
