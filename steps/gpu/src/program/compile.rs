//! Giving each array that is stored a place in the arena, and compiling each group's kernels.

use engine_core::{Error, Result};
use engine_nn::{Allocator, Home, Listing, Precision};

use super::fuse::{Schedule, blame};
use super::pointwise::write_emit;
use super::{ARENA, GRADIENT, Stage};
use crate::kernel::{Kernel, Operand, Place};
use crate::kernels::{Site, for_each};
use crate::queue::{Dispatch, Queue};

/// Kernels count an operand's numbers in 32 bits, from the start of its first page.
const MOST_NUMBERS: usize = 1 << 31;

/// The stages of a run, and the length of its arena.
pub fn stages(
    queue: &mut Queue,
    listing: &Listing,
    schedule: &mut Schedule,
    precision: Precision,
) -> Result<(Vec<Stage>, usize)> {
    let Schedule { groups, arrays, tables, .. } = schedule;
    let mut last_use = vec![0; arrays.len()];
    for (time, group) in groups.iter().enumerate() {
        group.reads().chain(group.writes()).for_each(|array| last_use[array] = time);
    }
    for (array, _) in listing.arrays.iter().enumerate().filter(|(_, (_, home))| *home == Home::Output) {
        last_use[array] = usize::MAX;
    }

    let (mut allocator, mut stages) = (Allocator::default(), Vec::new());
    for (time, group) in groups.iter().enumerate() {
        let entry = group.entry;
        if group.reads().chain(group.writes()).any(|array| arrays[array].len > MOST_NUMBERS) {
            let error = Error::new(format!("on a GPU, an array has at most {MOST_NUMBERS} numbers"));
            return Err(blame(entry, error.hint("use a smaller `batch_size`")));
        }
        for array in group.writes() {
            let only_passes = last_use[array] == time && group.emitted().any(|emitted| emitted == array);
            if matches!(arrays[array].place, Place::Nowhere) && !only_passes {
                arrays[array] = Operand::at(ARENA, allocator.take(arrays[array].len));
            }
        }
        let (head, operands) =
            (group.head.as_ref(), |which: &[usize]| which.iter().map(|&at| arrays[at]).collect());
        let mut site = Site {
            abilities: queue.abilities,
            precision,
            inputs: head.map_or_else(Vec::new, |head| operands(&head.inputs)),
            outputs: operands(&entry.outputs),
            epilogue: &|kernel| write_emit(kernel, head.and_then(|head| head.emitted), &group.chain, arrays),
            allocator: &mut allocator,
            tables,
            scratch: Vec::new(),
            kernels: Vec::new(),
        };
        match head {
            Some(head) => site.write(&head.description),
            None => site.elements(Kernel::new(queue.abilities.page), site.outputs[0].len, "emit(index, 0f);"),
        }
        let Site { scratch, kernels, .. } = site;
        let dispatches = kernels.into_iter().map(|(kernel, workgroups)| queue.compile(kernel, workgroups));
        let stored = |&array: &usize| matches!(arrays[array].place, Place::At { .. });
        stages.push(Stage {
            operation: entry.operation.name(),
            layer: entry.layer.to_owned(),
            backward: entry.backward,
            output: group.writes().find(stored).map(|array| arrays[array]),
            dispatches: dispatches.collect::<Result<_>>().map_err(|error| blame(entry, error))?,
        });

        scratch.iter().for_each(|range| allocator.give_back(range));
        for array in group.reads().chain(group.writes()) {
            if let (Place::At { region: ARENA, start }, true) = (arrays[array].place, last_use[array] == time)
            {
                allocator.give_back(&(start..start + arrays[array].len));
                last_use[array] = usize::MAX;
            }
        }
    }
    Ok((stages, allocator.top()))
}

/// Kernels that zero the gradients which the objective does not reach.
pub fn zeroing(queue: &mut Queue, listing: &Listing) -> Result<Vec<Dispatch>> {
    let zero = |range: &std::ops::Range<usize>| {
        let mut kernel = Kernel::new(queue.abilities.page);
        let workgroups = for_each(
            kernel.write("put", Operand::at(GRADIENT, range.clone())),
            range.len(),
            "put(index, 0f);",
        );
        queue.compile(kernel, workgroups)
    };
    listing.zero_gradients.iter().map(zero).collect()
}
