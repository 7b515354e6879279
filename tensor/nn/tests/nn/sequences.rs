use engine_nn::{Activation, Attention, DType, Graph, Init, Linear, Lora, Mode, Qkv, Role, Value, passes};

use crate::check::{Case, assert_close, check, mix, prepare, solo};

#[test]
fn norms_and_softmax() {
    for operation in 0..3 {
        check(|case| {
            let (x, graph) = (case.operand("x", &[3, 7, 37]), &mut case.graph);
            let y = match operation {
                0 => graph.layer_norm("norm", x, 1e-5, true)?,
                1 => graph.rms_norm("norm", x, 1e-5)?,
                _ => graph.softmax(x),
            };
            graph.add(y, x)
        });
    }
}

#[test]
fn embeddings_plain_and_tied() {
    check(|case| {
        let (ids, lengths) = (
            case.integers(&[3, 9], |index| (index * 5 % 19) as u32),
            case.integers(&[3], |row| row as u32 * 4),
        );
        let graph = &mut case.graph;
        let tied = graph.matrix("tied", [18, 5], Init::Normal(1.0))?;
        let (a, b) =
            (graph.embedding("plain", ids, [18, 5], Init::Normal(1.0))?, graph.rows_of_matrix(tied, ids));
        let sum = graph.add(a, b)?;
        let mean = graph.mean_over_tokens(sum, Some(lengths))?;
        graph.project(mean, tied)
    });
}

#[test]
fn attention_gradients() {
    for (tokens, head_width, causal, dropout) in
        [(5, 6, false, 0.0), (70, 16, true, 0.0), (50, 20, false, 0.3), (37, 4, true, 0.2)]
    {
        check(|case| {
            let joined = case.operand("joined", &[2, tokens, 6 * head_width]);
            case.graph.attention(Qkv::Joined(joined), Attention { causal, dropout, ..Attention::new(2) })
        });
        check(|case| {
            let [q, k, v] = [("q", 4), ("k", 2), ("v", 2)]
                .map(|(name, heads)| case.operand(name, &[2, tokens, heads * head_width]));
            let (lengths, graph) =
                (Some(case.integers(&[2], |row| (tokens - row * 3) as u32)), &mut case.graph);
            let rotary = graph.rotary(&(0..head_width / 2).map(mix).collect::<Vec<_>>(), tokens, None);
            let (q, k) = (graph.rotate(q, rotary)?, graph.rotate(k, rotary)?);
            graph.attention(
                Qkv::Apart([q, k, v]),
                Attention { key_heads: 2, causal, lengths, dropout, ..Attention::new(4) },
            )
        });
    }
}

#[test]
fn attention_matches_the_definition() {
    let (tokens, width, length) = (75, 9, 66);
    for causal in [false, true] {
        let prepared = prepare(Mode::Training, |case| {
            let (joined, lengths) = (
                case.floats(&[1, tokens, 4 * width], |index| 2.0 * mix(index)),
                Some(case.integers(&[1], |_| length as u32)),
            );
            case.graph.attention(
                Qkv::Joined(joined),
                Attention { key_heads: 1, causal, lengths, ..Attention::new(2) },
            )
        });
        let at = |token: usize, part: usize, index: usize| 2.0 * mix((token * 4 + part) * width + index);
        let value = |index: usize| {
            let (token, head) = (index / (2 * width), index / width % 2);
            let weight = |key| {
                libm::expf((0..width).map(|term| at(token, head, term) * at(key, 2, term)).sum::<f32>() / 3.0)
            };
            let keys = 0..if causal { token + 1 } else { length };
            let mixed: f32 = keys.clone().map(|key| weight(key) * at(key, 3, index % width)).sum();
            if token < length { mixed / keys.map(weight).sum::<f32>() } else { 0.0 }
        };
        assert_close(
            &prepared.run(&mut solo(), &[]).0,
            &(0..tokens * 2 * width).map(value).collect::<Vec<_>>(),
            1e-5,
        );
    }
}

#[test]
fn a_cache_gives_what_the_whole_sequence_does() {
    crate::primitives::check_caches(|| Box::new(solo()));
}

#[test]
fn adapters_alone_are_trained_and_start_as_no_change() {
    let build = |lora: Option<Lora>| {
        prepare(Mode::Training, |case| {
            let x = case.floats(&[5, 8], mix);
            let x = case.graph.linear("block.query", x, Linear::new(7))?;
            let y = case.graph.linear("block.subquery", x, Linear::new(3))?;
            lora.map_or(Ok(()), |lora| passes::adapt(&mut case.graph, 0, &lora)).map(|()| y)
        })
    };
    let (plain, adapted) =
        (build(None), build(Some(Lora { rank: 2, alpha: 4.0, dropout: 0.1, targets: vec!["query".into()] })));
    let learned = adapted.parameters.iter().filter(|parameter| parameter.role == Role::Learned);
    assert!(
        learned
            .map(|parameter| &parameter.name)
            .eq(["block.query.lora_A.weight", "block.query.lora_B.weight"])
    );
    assert_eq!(plain.run(&mut solo(), &plain.weights).0, adapted.run(&mut solo(), &adapted.weights).0);
    adapted.assert_gradient_matches_differences();
}

fn encoder(case: &mut Case, packed: bool, dropout: f32) -> engine_nn::Result<Value> {
    let (x, lengths) = (case.operand("x", &[3, 9, 12]), case.integers(&[3], |row| [4, 9, 1][row]));
    let layers = |graph: &mut Graph, x| {
        let joined = graph.linear("qkv", x, Linear::new(36))?;
        let y = graph.attention(
            Qkv::Joined(joined),
            Attention { lengths: Some(lengths), dropout, ..Attention::new(3) },
        )?;
        let y = graph.linear("out", y, Linear::new(12))?;
        let y = graph.activate(y, Activation::Gelu);
        let y = graph.dropout(y, dropout)?;
        let y = graph.add(y, x)?;
        graph.layer_norm("norm", y, 1e-5, true)
    };
    let y = if packed { case.graph.without_padding(x, lengths, layers) } else { layers(&mut case.graph, x) }?;
    case.graph.mean_over_tokens(y, Some(lengths))
}

#[test]
fn leaving_out_the_padding_changes_nothing() {
    let [(padded, padded_gradient), (packed, packed_gradient)] = [false, true].map(|packed| {
        let prepared = prepare(Mode::Training, |case| encoder(case, packed, 0.0));
        let (output, gradient) = prepared.run(&mut solo(), &prepared.weights);
        (
            output,
            prepared.parameters.iter().flat_map(|parameter| parameter.export(&gradient)).collect::<Vec<_>>(),
        )
    });
    assert_eq!(packed, padded);
    assert_close(&packed_gradient, &padded_gradient, 1e-6);
    check(|case| encoder(case, true, 0.2));
}

#[test]
fn a_layer_that_needs_the_padding_is_named() {
    let mut graph = Graph::new(Mode::Evaluation);
    let (x, positions) =
        (graph.input("x", DType::F32, &[2, 5, 4]), graph.input("positions", DType::F32, &[5, 4]));
    let lengths = graph.input("lengths", DType::I32, &[2]);
    let error = graph
        .without_padding(x, lengths, |graph, x| graph.scope("late", |graph| graph.add(x, positions)))
        .unwrap_err();
    assert_eq!(error.to_string(), "in layer `late`: `add` cannot work on these values without their padding");
}

#[test]
fn primitives_work_without_padding() {
    check(crate::primitives::primitives_without_padding);
}

#[test]
fn the_last_token_is_the_last_before_the_padding() {
    let prepared = prepare(Mode::Training, |case| {
        let (x, lengths) =
            (case.floats(&[3, 4, 1], |index| index as f32), case.integers(&[3], |row| [2, 9, 0][row]));
        case.graph.last_token(x, Some(lengths))
    });
    assert_eq!(prepared.run(&mut solo(), &[]).0, [1.0, 7.0, 8.0]);
}
