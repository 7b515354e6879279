//! Runs of pointwise nodes. They go block by block, so that what one hands to the next stays in the first-level cache.

use std::cell::RefCell;

use engine_ir::primitives::formulas::WithFormula;
use engine_ir::{DType, Op, Pointwise, Value, View};
use engine_kernels::map::{Formula, WORK_PER_ELEMENT, map, scale_rows};
use engine_kernels::{Buffer, Team};
use engine_passes::{Group, Schedule};

use super::moves::copy_view;
use super::{Kernel, plain, scalar};

const BLOCK: usize = 1024;
/// Shorter rows would be mostly the loop around them.
const LEAST_ROW: usize = 8;

thread_local! {
    /// Two blocks for what links hand on, in turns, and one for each operand that broadcasts.
    static BLOCKS: RefCell<Buffer> = RefCell::new(Buffer::zeros(5 * BLOCK));
}

/// Writes a function of operands that are as long as the output.
pub(super) type Function = Box<dyn Fn(&Team, &[&[f32]], &mut [f32]) + Send + Sync>;

struct Link {
    function: Function,
    /// For each operand, its position among the kernel's inputs and how it broadcasts, unless the link before gives it.
    sources: Vec<Option<(usize, View)>>,
}

/// The kernel of a group of pointwise nodes, and its inputs.
pub(super) fn kernel(schedule: &Schedule, group: &Group) -> (Kernel, Vec<Value>) {
    let (graph, mut inputs, mut links, mut passed) = (&schedule.graph, Vec::new(), Vec::new(), None);
    let mut first = None;
    for node in &group.0 {
        let Op::Pointwise(op) = node.op else { unreachable!("only pointwise nodes follow one") };
        let shape = graph.type_of(node.outputs[0]).stored_shape();
        let source = |&input: &Value| {
            (Some(schedule.buffer_of(input)) != passed).then(|| {
                inputs.push(input);
                (inputs.len() - 1, View::broadcast(&graph.type_of(input).stored_shape(), &shape))
            })
        };
        let (sources, dtype) =
            (node.inputs.iter().map(source).collect(), graph.dtype(node.inputs[node.inputs.len() - 1]));
        let formula = op.with_formula(dtype, Vectorised);
        first.get_or_insert((op, dtype, formula.is_some()));
        links.push(Link { function: formula.unwrap_or_else(|| scalar::function(op, dtype)), sources });
        passed = Some(schedule.buffer_of(node.outputs[0]));
    }
    if let ([link], Some((op, dtype, has_formula))) = (&links[..], first) {
        let views = Vec::from_iter(link.sources.iter().flatten().map(|(_, view)| view));
        let mut repeated = views.iter().filter(|view| !view.is_dense());
        let row = repeated.next();
        let is_row = |view: &&&View| {
            matches!(view.axes[..], [(_, 0), (LEAST_ROW.., 1)]) && repeated.all(|other| other == *view)
        };
        if has_formula && (row.is_none() || row.filter(is_row).is_some()) {
            let function = links.remove(0).function;
            return (plain(move |call| function(call.team, call.inputs, call.outputs[0])), inputs);
        }
        let scales_rows =
            views[0].is_dense() && matches!(views[views.len() - 1].axes[..], [(_, 0)] | [(_, 1), (_, 0)]);
        if (op, dtype) == (Pointwise::Multiply, DType::F32) && scales_rows {
            return (
                plain(|call| scale_rows(call.team, call.inputs[0], call.inputs[1], call.outputs[0])),
                inputs,
            );
        }
    }
    let kernel = plain(move |mut call| {
        let (([], [output]), inputs, set) = (call.operands(), call.inputs, call.team.instruction_set());
        call.team.split(
            output.len(),
            output.len() * links.len() * WORK_PER_ELEMENT,
            [output],
            |range, [output]| {
                BLOCKS.with_borrow_mut(|blocks| {
                    let [passed, next, spread @ ..] = blocks.as_chunks_mut().0 else {
                        unreachable!("there are five")
                    };
                    let (mut passed, mut next, team) = (passed, next, Team::solo(set));
                    let (last, others) = links.split_last().expect("a group has a node");
                    for (first, block) in range.step_by(BLOCK).zip(output.chunks_mut(BLOCK)) {
                        let len = block.len();
                        for link in others {
                            link.run(&team, (inputs, first), (&passed[..len], spread), &mut next[..len]);
                            std::mem::swap(&mut passed, &mut next);
                        }
                        last.run(&team, (inputs, first), (&passed[..len], spread), block);
                    }
                });
            },
        );
    });
    (kernel, inputs)
}

impl Link {
    /// Computes the block of the output that starts at `first`. `spread` is room for the operands that broadcast.
    fn run(
        &self,
        team: &Team,
        (inputs, first): (&[&[f32]], usize),
        (passed, spread): (&[f32], &mut [[f32; BLOCK]]),
        block: &mut [f32],
    ) {
        let (len, mut operands) = (block.len(), [passed; 3]);
        for ((source, operand), room) in self.sources.iter().zip(&mut operands).zip(spread) {
            let Some((input, view)) = source else { continue };
            *operand = if view.is_dense() {
                &inputs[*input][first..first + len]
            } else {
                copy_view(team.instruction_set(), view, inputs[*input], first, &mut room[..len]);
                &room[..len]
            };
        }
        (self.function)(team, &operands, block);
    }
}

struct Vectorised;

impl WithFormula for Vectorised {
    type Output = Function;

    fn with<const INPUTS: usize>(self, formula: impl Formula<INPUTS> + Send + 'static) -> Function {
        Box::new(move |team, inputs, output| {
            map(team, &formula, std::array::from_fn(|at| inputs[at]), output)
        })
    }
}
