//! Gradients against finite differences, decompositions, PyTorch and dfdx, and the same bits on every instruction set.

mod case;
mod check;
mod dense;
mod dfdx_mlp;
mod frozen;
mod images;
mod int16;
mod output_loss;
mod pinned;
mod primitives;
mod pytorch;
mod sequences;
mod stored;

#[test]
#[ignore = "needs PyTorch"]
fn primitives_agree_with_pytorch() {
    pytorch::check_against_pytorch(&mut case::solo(), 12);
}
