//! Giving each buffer that is stored a place in the arena, and compiling each group's kernels.

use engine_backend::{Error, Result};
use engine_ir::{DType, Node, Op, Value};
use engine_passes::{Allocator, Group, Home, Schedule};

use super::host::Operands;
use super::pointwise::{Link, write_emit};
use super::{ARENA, Stage};
use crate::kernel::{Kernel, Operand, Place};
use crate::kernels::{Site, main_output};
use crate::queue::Queue;

/// Kernels count an operand's numbers in 32 bits, from the start of its first page.
const MOST_NUMBERS: usize = 1 << 31;

/// The stages of a run, and the length of its arena.
pub fn stages(
    queue: &mut Queue,
    schedule: &Schedule,
    operands: &mut Operands,
) -> Result<(Vec<Stage>, usize)> {
    let needs_kernel = |node: &Node| {
        let buffer = schedule.buffer_of(node.outputs[0]);
        schedule.buffers[buffer].home != Home::Temporary
            || matches!(operands.buffers[buffer].place, Place::Nowhere)
    };
    let groups = schedule.fuse(needs_kernel, |group, node| can_join(schedule, group, node));
    let (last_uses, mut allocator, mut stages) =
        (schedule.last_uses(&groups), Allocator::default(), Vec::new());
    for (time, group) in groups.iter().enumerate() {
        let is_spent = |buffer: usize| last_uses[buffer] == time;
        for &output in group.0.iter().flat_map(|node| &node.outputs) {
            let buffer = schedule.buffer_of(output);
            let operand = &mut operands.buffers[buffer];
            if matches!(operand.place, Place::Nowhere)
                && !(is_spent(buffer) && emitted(group).any(|it| it == output))
            {
                *operand = Operand::at(ARENA, allocator.take(operand.len));
            }
        }
        let stage = stage(queue, (schedule, group), operands, &mut allocator);
        stages.push(stage.map_err(|error| blame(group.head(), error))?);
        for buffer in group.values().map(|value| schedule.buffer_of(value)).filter(|&buffer| is_spent(buffer))
        {
            let Operand { len, place } = &mut operands.buffers[buffer];
            if let Place::At { region: ARENA, start } = std::mem::replace(place, Place::Nowhere) {
                allocator.give_back(&(start..start + *len));
            }
        }
    }
    Ok((stages, allocator.top()))
}

/// The values whose elements are at hand in a group's `emit`.
fn emitted(group: &Group) -> impl Iterator<Item = Value> {
    group.0.iter().filter_map(|node| Some(node.outputs[main_output(&node.op)?]))
}

fn can_join(schedule: &Schedule, group: &Group, node: &Node) -> bool {
    let reads = |output: &&Value| {
        node.inputs.iter().any(|&input| schedule.buffer_of(input) == schedule.buffer_of(**output))
    };
    let is_at_hand =
        |&output: &Value| schedule.graph.dtype(output) != DType::I32 && emitted(group).any(|it| it == output);
    group.0.iter().flat_map(|it| &it.outputs).filter(reads).all(is_at_hand)
        && Link::of(schedule, node).is_some()
}

fn stage(
    queue: &mut Queue,
    (schedule, group): (&Schedule, &Group),
    operands: &mut Operands,
    allocator: &mut Allocator,
) -> Result<Stage> {
    let (graph, head) = (&schedule.graph, group.head());
    if group.values().any(|value| schedule.len_of(value) > MOST_NUMBERS) {
        let error = Error::new(format!("on a GPU, an array has at most {MOST_NUMBERS} numbers"));
        return Err(error.hint("use a smaller `batch_size`"));
    }
    let mut chain = Vec::new();
    for node in &group.0 {
        let Some(mut link) = Link::of(schedule, node) else { continue };
        link.seeds = operands.extra(schedule, node)?;
        chain.push(link);
    }
    let is_formula = chain.len() == group.0.len();
    if !is_formula && matches!(head.op, Op::Custom(_)) {
        return Err(Error::new("it has no form for a GPU")
            .hint("implement `Operation::describe` for it, or use the CPU"));
    }
    let extra = operands.extra(schedule, head)?;
    let Operands { buffers, tables, .. } = operands;
    let operand = |&value: &Value| buffers[schedule.buffer_of(value)];
    let first = main_output(&head.op).filter(|_| !is_formula).map(|position| head.outputs[position]);
    let first = first.map(|value| (schedule.buffer_of(value), graph.dtype(value)));
    let mut site = Site {
        abilities: queue.abilities,
        inputs: schedule.read_by(head).iter().map(operand).chain(extra).collect(),
        outputs: head.outputs.iter().map(operand).collect(),
        types: graph.types_of(&head.inputs),
        output: graph.type_of(head.outputs[0]),
        epilogue: &|kernel| write_emit(kernel, first, &chain, buffers),
        allocator,
        tables,
        scratch: Vec::new(),
        kernels: Vec::new(),
    };
    if is_formula {
        site.elements(Kernel::new(queue.abilities.page), site.outputs[0].len, "emit(index, 0f);");
    } else {
        site.write(&head.op);
    }
    let Site { scratch, kernels, .. } = site;
    scratch.iter().for_each(|range| allocator.give_back(range));
    let floats =
        group.0.iter().flat_map(|node| &node.outputs).filter(|&&output| graph.dtype(output) == DType::F32);
    Ok(Stage {
        operation: head.op.name(),
        layer: head.layer.clone(),
        backward: head.is_backward,
        output: floats.map(operand).find(|operand| matches!(operand.place, Place::At { .. })),
        dispatches: kernels
            .into_iter()
            .map(|(kernel, workgroups)| queue.compile(kernel, workgroups))
            .collect::<Result<_>>()?,
    })
}

/// Says which operation an error is about.
fn blame(node: &Node, error: Error) -> Error {
    let place = if node.layer.is_empty() { String::new() } else { format!(" in layer `{}`", node.layer) };
    error.context(format!("cannot run `{}`{place}", node.op.name()))
}
