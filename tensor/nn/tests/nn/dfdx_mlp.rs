use dfdx::prelude::*;
use engine_nn::models::Mlp;
use engine_nn::{CrossEntropy, Mode};

use crate::check::{assert_close, mix, prepare, solo};

#[test]
fn dfdx_gives_the_same_losses_and_gradients_for_an_mlp() {
    let ours = prepare(Mode::Training, |case| {
        let (x, labels) =
            (case.floats(&[11, 19], |index| mix(index + 50)), case.integers(&[11], |row| row as u32 % 3));
        let mlp = Mlp { hidden: vec![33.try_into().unwrap(), 17.try_into().unwrap()], ..Mlp::default() };
        let logits = mlp.build(&mut case.graph, x, 3)?;
        case.graph.cross_entropy(logits, labels, CrossEntropy::default())
    });
    let (losses, gradient) = ours.run(&mut solo(), &ours.weights);
    let exported = |flat: &[f32], name: &str| ours.parameters.find(name).unwrap().export(flat);

    let cpu = Cpu::default();
    let mut theirs = cpu.build_module::<(Linear<19, 33>, ReLU, Linear<33, 17>, ReLU, Linear<17, 3>), f32>();
    macro_rules! each_parameter {
        (|$tensor:ident, $name:ident| $body:expr) => {
            each_parameter!(@ $tensor, $name, $body, (0, weight, "layers.0.weight"), (0, bias, "layers.0.bias"),
                (2, weight, "layers.1.weight"), (2, bias, "layers.1.bias"),
                (4, weight, "layers.2.weight"), (4, bias, "layers.2.bias"))
        };
        (@ $tensor:ident, $name:ident, $body:expr, $(($layer:tt, $field:ident, $text:literal)),*) => {
            $({ let ($tensor, $name) = (&mut theirs.$layer.$field, $text); $body; })*
        };
    }
    each_parameter!(|tensor, name| tensor.copy_from(&exported(&ours.weights, name)));
    let x: Tensor<Rank2<11, 19>, f32, _> =
        cpu.tensor((0..11 * 19).map(|index| mix(index + 50)).collect::<Vec<_>>());
    let labels: Tensor<Rank1<11>, usize, _> = cpu.tensor((0..11).map(|row| row % 3).collect::<Vec<_>>());
    let mixture: Tensor<Rank1<11>, f32, _> = cpu.tensor((0..11).map(mix).collect::<Vec<_>>());
    let their_losses = -theirs.forward(x.leaky_traced()).log_softmax::<Axis<1>>().select(labels);
    assert_close(&losses, &their_losses.as_vec(), 1e-6);
    let gradients = (their_losses * mixture).sum().backward();
    each_parameter!(|tensor, name| assert_close(
        &exported(&gradient, name),
        &gradients.get(tensor).as_vec(),
        1e-6
    ));
}
