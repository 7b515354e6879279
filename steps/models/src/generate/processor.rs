//! What runs the plans of a text that grows, and keeps their cache.

use engine_core::Result;
use engine_core::machine::{MemoryUse, available_memory, require_memory};
use engine_nn::kernels::{InstructionSet, Team};
use engine_nn::{Arena, Key, Plan, Precision, Shard, Value};
use engine_train::gpu::{Array, Card, Loaded, Run};

/// A plan that gives logits.
pub struct Program {
    plan: Plan,
    ids: Value,
    /// With a cache, the position of the first token, and else the number of tokens.
    count: Value,
    logits: Value,
    loaded: Option<Loaded>,
}

pub enum Processor<'a> {
    Cpu { weights: &'a [f32], team: Team, arena: Arena },
    Gpu { weights: Array, card: Card, logits: Vec<f32> },
}

impl<'a> Processor<'a> {
    pub fn new(weights: &'a [f32], cores: usize, card: Option<Card>) -> Result<Self> {
        let Some(mut card) = card else {
            let team = Team::new(InstructionSet::from_environment()?, cores);
            return Ok(Self::Cpu { weights, team, arena: Arena::default() });
        };
        let array = card.gpu.allocate(weights.len())?;
        card.gpu.write(array, 0, weights)?;
        Ok(Self::Gpu { weights: array, card, logits: Vec::new() })
    }

    /// Makes room for a plan. That may lose the cache, so it must come before a window's first tokens.
    pub fn admit(&mut self, plan: Plan, [ids, count, logits]: [Value; 3]) -> Result<Program> {
        let loaded = match self {
            Self::Cpu { arena, .. } => {
                if !arena.holds(&plan) {
                    let what = "the keys, values and activations of the text";
                    let bytes = plan.memory().saturating_add(plan.table_bytes());
                    let uses = [MemoryUse::new(what, bytes, "use a shorter `prompt` or fewer `tokens`")];
                    require_memory("generating", &uses, available_memory())?;
                }
                arena.fit(&plan);
                None
            }
            Self::Gpu { card, .. } => Some(card.gpu.load(&plan, Precision::F32)?),
        };
        Ok(Program { plan, ids, count, logits, loaded })
    }

    pub fn run(&mut self, program: &Program, ids: &[u32], count: usize) -> Result<&[f32]> {
        let (plan, shard) = (&program.plan, Shard::whole(Key::new(0)));
        let fill = |inputs: &mut [f32]| {
            let places = inputs[plan.input_range(program.ids)].iter_mut();
            places.zip(ids).for_each(|(place, &id)| *place = f32::from_bits(id));
            inputs[plan.input_range(program.count).start] = f32::from_bits(count as u32);
        };
        match self {
            Self::Cpu { weights, team, arena } => {
                fill(plan.all_inputs(arena));
                plan.run(team, arena, weights, &mut [], shard);
                Ok(plan.output(arena, program.logits))
            }
            Self::Gpu { weights, card: Card { gpu, .. }, logits } => {
                let (loaded, inputs) =
                    (program.loaded.expect("a GPU admitted it"), &mut vec![0.0; plan.inputs_len()]);
                fill(inputs);
                gpu.run(
                    loaded,
                    Run { weights: *weights, gradient: None, shard, inputs, kept: None, watch: None },
                )?;
                let receipt = gpu.fetch(&[gpu.output(loaded, program.logits)])?;
                *logits = gpu.collect(receipt)?;
                Ok(logits)
            }
        }
    }
}
