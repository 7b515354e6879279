//! The operations that may have a tuned kernel, each with the layers that use it.
//!
//! A new one is a file with a [`Definition`](crate::Definition) that has `infer` and `decompose`, and a line below.

/// Declares each module, and `list!`, which hands the lines to the macro that makes `Op`.
macro_rules! composites {
    ($($module:ident: $($variant:ident($definition:ident)),*;)*) => {
        $(pub mod $module;)*

        macro_rules! list {
            ($then:ident) => { $then! { $($($variant($module::$definition),)*)* } };
        }
        pub(crate) use list;
    };
}

composites! {
    activation: ;
    attention: Attention(AttentionOp);
    batch_norm: BatchNorm(BatchNorm), BatchStatistics(BatchStatistics), Standardise(Standardise);
    convolution: Convolution(ConvolutionOp);
    cross_entropy: CrossEntropy(CrossEntropy);
    dice: Dice(Dice);
    dropout: Dropout(Dropout);
    embedding: Embedding(Embedding);
    group_norm: GroupNorm(GroupNorm);
    layer_norm: LayerNorm(LayerNorm);
    linear: Linear(LinearOp);
    max_pool: MaxPool(Pooling);
    output_loss: OutputLoss(OutputLoss);
    packing: Repack(Repack);
    pointwise_losses: ;
    resample: Resample(Resample);
    rotary: Rotate(Rotate);
    softmax: Softmax(Softmax);
    tokens: ;
    weighted: ;
}
