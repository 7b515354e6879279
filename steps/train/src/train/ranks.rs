//! What a run on several ranks does beyond its updates.
//!
//! Every rank holds the whole state and runs the same loop, but keeps the optimizer's moments up to date
//! only in its own slice. The leader alone reads and writes stored states.

use bytesize::ByteSize;
use engine_backend::Backend;
use engine_core::{Context, Ranks, Result};
use engine_nn::Parameters;

use super::plan::RunPlan;
use super::state::TrainState;
use crate::accelerators::Accelerators;

/// How many ranks the run has work for. It tells the user if there are more.
pub fn usable(context: &Context, run: &RunPlan) -> usize {
    let (ranks, shards) = (context.rank_count(), run.shards());
    if ranks > 1 && matches!(run.setup.config.device.accelerators(drop), Ok(Some(Accelerators::Wgpu))) {
        context.notice(format!(
            "{} of {ranks} ranks stay idle, as wgpu trains on the GPUs of one process",
            ranks - 1
        ));
        return 1;
    } else if ranks > shards {
        context.notice(format!(
            "{} of {ranks} ranks stay idle, as a batch is cut into {shards} shard(s); to use them, raise `shards` \
             and perhaps the batch size, which makes this another step",
            ranks - shards
        ));
    }
    ranks.min(shards)
}

/// Gives the other ranks the state that the leader starts from.
pub fn hand_out(
    ranks: &Ranks,
    state: &mut TrainState,
    backend: &mut dyn Backend,
    parameters: &Parameters,
) -> Result<()> {
    if !ranks.is_leader() {
        state.restore(&ranks.all_gather("state", &[])?[0], parameters)?;
    } else if ranks.count() > 1 {
        ranks.all_gather("state", bytemuck::cast_slice(&state.encode(backend, parameters)?))?;
    }
    Ok(())
}

/// Tells what this rank has sent in `updates` updates, before which it had sent `earlier` bytes.
pub fn report_traffic(context: &Context, ranks: &Ranks, earlier: u64, updates: u64) {
    let (ranks, bytes) = (ranks.count(), ranks.bytes_sent() - earlier);
    if ranks > 1 && updates > 0 {
        context.count("bytes_sent", bytes);
        context.notice(format!(
            "trained on {ranks} ranks; rank 0 sent {} per update",
            ByteSize(bytes / updates)
        ));
    }
}
