use engine_ir::Key;
use engine_kernels::reduce::sum_of_squares;
use engine_ranks::{Ranks, in_process};

use super::*;

const LEN: usize = 50_000;

fn gradient_of(shard: usize, batch: usize) -> Vec<f32> {
    let key = Key::new(shard as u64).at(batch as u64);
    (0..LEN as u64).map(|index| key.uniform(index) * 2.0 - 1.0).collect()
}

fn bits(numbers: &[f32]) -> Vec<u32> {
    bytemuck::cast_slice(numbers).to_vec()
}

fn chunks() -> Chunks {
    Chunks::new([(0, 0..100), (1, 112..9000), (2, 14_000..LEN)])
}

/// The summed gradient, followed by each parameter's sum of squares.
fn summed(replicas: &mut Replicas, shards: usize, batches: usize) -> Vec<f32> {
    let chunks = chunks();
    replicas.differentiate((&chunks, LEN), [shards, batches], |_, at, gradient| {
        gradient.copy_from_slice(&gradient_of(at.shard, at.batch))
    });
    replicas.exchange(&chunks, shards);
    let mut squares = [0.0; 3];
    let measure = |chunk: Chunk| [sum_of_squares(chunk.instruction_set, chunk.gradient), 0.0];
    replicas.sweep(&chunks, &mut [], measure, |parameter, [sum, _]| squares[parameter] += sum);
    let mut sum = vec![0.0; LEN];
    let copy = |chunk: Chunk| {
        chunk.arrays[0].copy_from_slice(chunk.gradient);
        [0.0; 2]
    };
    replicas.sweep(&chunks, &mut [&mut sum], copy, |_, _| ());
    replicas.slices.publish(&chunks, &mut sum);
    [&sum[..], &squares].concat()
}

#[test]
fn sums_do_not_depend_on_replicas_or_threads() {
    let set = InstructionSet::best();
    let mut layouts =
        [(1, 1), (1, 4), (2, 5), (3, 3), (8, 2)].map(|(count, threads)| Replicas::new(set, count, threads));
    for (shards, batches) in [(8, 1), (1, 1), (5, 3), (2, 2), (11, 1)] {
        let sums = layouts.each_mut().map(|replicas| summed(replicas, shards, batches));
        assert!(sums.iter().all(|sum| bits(sum) == bits(&sums[0])));
        let expected: f32 =
            (0..shards * batches).map(|index| gradient_of(index / batches, index % batches)[LEN - 1]).sum();
        assert!((sums[0][LEN - 1] - expected).abs() < 1e-5);
        assert_eq!(sums[0][100..112], [0.0; 12], "numbers outside the chunks are left alone");
    }
}

#[test]
fn sums_do_not_depend_on_ranks_which_send_less_than_twice_the_model() {
    const UPDATES: [(usize, usize); 5] = [(8, 1), (1, 1), (5, 3), (2, 2), (11, 1)];
    let set = InstructionSet::best();
    let expected =
        UPDATES.map(|(shards, batches)| bits(&summed(&mut Replicas::new(set, 1, 1), shards, batches)));
    for count in 2..=5 {
        let (transports, expected) = (in_process(count), &expected);
        std::thread::scope(|scope| {
            for ranks in transports.into_iter().map(|transport| Ranks::first(count, transport)) {
                scope.spawn(move || {
                    let mut replicas = Replicas::new(set, 1 + ranks.rank() % 3, 2);
                    replicas.slices = Slices::new(ranks.clone(), chunks());
                    for ((shards, batches), expected) in UPDATES.into_iter().zip(expected) {
                        let before = ranks.bytes_sent();
                        assert!(bits(&summed(&mut replicas, shards, batches)) == *expected);
                        let models = (ranks.bytes_sent() - before) as f64 / (4 * chunks().numbers()) as f64;
                        if shards == 8 && count.is_power_of_two() {
                            assert!((models - 2.0 * (1.0 - 1.0 / count as f64)).abs() < 0.1, "{models}");
                        }
                    }
                });
            }
        });
    }
}

#[test]
fn the_forecast_of_buffers_is_what_gets_allocated() {
    for (count, shards, batches) in [(1, 1, 1), (1, 8, 1), (3, 8, 2), (2, 7, 1), (4, 2, 1)] {
        let mut replicas = Replicas::new(InstructionSet::best(), count, count);
        summed(&mut replicas, shards, batches);
        let held =
            replicas.terms.len() + replicas.replicas.iter().map(|replica| replica.spare.len()).sum::<usize>();
        assert_eq!(held, gradient_buffers(count, shards, batches));
    }
}
