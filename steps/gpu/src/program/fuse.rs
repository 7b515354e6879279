//! Sorting a listing's operations into what the host computes and groups that each become one kernel.

use std::ops::Range;

use engine_core::{Error, Result};
use engine_nn::{Description, Entry, Expression, Home, Key, Listing, Shard};

use super::host::Preparation;
use super::pointwise::{Maths, Pointwise};
use super::{GRADIENT, INPUTS, STATES, TABLES, WEIGHTS};
use crate::kernel::{Operand, Place};
use crate::kernels::main_output;

/// An operation with a kernel of its own, or none, and the pointwise ones that follow it.
pub struct Group<'a> {
    /// The first operation.
    pub entry: &'a Entry<'a>,
    pub head: Option<Head<'a>>,
    pub chain: Vec<Pointwise>,
}

pub struct Head<'a> {
    pub description: Description<'a>,
    pub inputs: Vec<usize>,
    /// The array that its kernel emits.
    pub emitted: Option<usize>,
}

impl Group<'_> {
    /// The arrays whose elements are at hand in `emit`.
    pub fn emitted(&self) -> impl Iterator<Item = usize> {
        self.head.iter().flat_map(|head| head.emitted).chain(self.chain.iter().map(|step| step.output))
    }

    pub fn reads(&self) -> impl Iterator<Item = usize> {
        self.head
            .iter()
            .flat_map(|head| &head.inputs)
            .chain(self.chain.iter().flat_map(|step| &step.inputs))
            .copied()
    }

    pub fn writes(&self) -> impl Iterator<Item = usize> {
        self.head
            .iter()
            .flat_map(|_| self.entry.outputs.clone())
            .chain(self.chain.iter().map(|step| step.output))
    }
}

pub struct Schedule<'a> {
    pub groups: Vec<Group<'a>>,
    /// The listing's, and then those that the host adds. Those for the arena are nowhere as yet.
    pub arrays: Vec<Operand>,
    /// What is the same in each run.
    pub tables: Vec<u32>,
    /// With the range that each fills, after the inputs.
    pub preparations: Vec<(Preparation, Range<usize>)>,
    /// The numbers that are sent for each run.
    pub sent: usize,
    /// The group that writes each array.
    writers: Vec<Option<usize>>,
}

impl<'a> Schedule<'a> {
    pub fn new(listing: &'a Listing, inputs_len: usize) -> Result<Self> {
        let operand = |&(len, home): &(usize, Home)| {
            let (region, start) = match home {
                Home::Weights(start) => (WEIGHTS, start),
                Home::Gradient(start) => (GRADIENT, start),
                Home::Inputs(start) => (INPUTS, start),
                Home::States(start) => (STATES, start),
                Home::Output | Home::Passing => return Operand { len, place: Place::Nowhere },
            };
            Operand::at(region, start..start + len)
        };
        let mut schedule = Self {
            groups: Vec::new(),
            arrays: listing.arrays.iter().map(operand).collect(),
            tables: Vec::new(),
            preparations: Vec::new(),
            sent: inputs_len,
            writers: vec![None; listing.arrays.len()],
        };
        for entry in &listing.entries {
            let is_passing = listing.arrays[entry.outputs[0]].1 == Home::Passing;
            schedule.add(entry, is_passing).map_err(|error| blame(entry, error))?;
        }
        Ok(schedule)
    }

    fn add(&mut self, entry: &'a Entry, is_passing: bool) -> Result<()> {
        let description = entry.operation.describe().ok_or_else(|| {
            Error::new("it has no form for a GPU")
                .hint("implement `Operation::describe` for it, or use the CPU")
        })?;
        let (mut inputs, output) = (entry.inputs.clone(), entry.outputs[0]);
        let len = self.arrays[output].len;
        let maths = match description {
            Description::Map(expression) => Maths::Formula(expression),
            Description::ScaleRows => match [0, 1].map(|input| self.arrays[inputs[input]]) {
                // A loss's factor, spread over its terms.
                [
                    Operand { place: Place::Uniform(1.0), .. },
                    Operand { len: 1, place: Place::At { region: region @ INPUTS, start } },
                ] => {
                    self.stand_in(
                        entry,
                        is_passing,
                        Operand { len, place: Place::Repeated { region, start } },
                    );
                    return Ok(());
                }
                _ => Maths::ScaleRows,
            },
            Description::Share => {
                inputs.push(self.prepare(Preparation::Share, 1));
                Maths::ScaleRows
            }
            Description::Dropout(noise, unit) => {
                let seeds = match entry.packed_by {
                    Some(lengths) => Preparation::TokenSeeds(noise, self.input_range(lengths)?),
                    None => Preparation::ExampleSeeds(noise),
                };
                inputs.push(self.prepare(seeds, len / unit * 2));
                Maths::Dropout { rate: noise.rate }
            }
            Description::Fill(value) => {
                self.stand_in(entry, is_passing, Operand { len, place: Place::Uniform(value) });
                return Ok(());
            }
            Description::Table => {
                let table = self.table(entry, len)?;
                self.stand_in(entry, is_passing, table);
                return Ok(());
            }
            description => {
                self.lead(entry, description);
                return Ok(());
            }
        };
        self.follow(entry, Pointwise { inputs, output, maths });
        Ok(())
    }

    /// Starts a group.
    fn lead(&mut self, entry: &'a Entry, description: Description<'a>) {
        let mut inputs = entry.inputs.clone();
        match description {
            Description::BatchStatistics => inputs.push(self.prepare(Preparation::Share, 1)),
            Description::Attention(layer) => inputs.extend(layer.noise.map(|noise| {
                let (tokens, heads) = (layer.sizes.tokens, layer.sizes.heads);
                self.prepare(
                    Preparation::QuerySeeds { noise, tokens, heads },
                    layer.sizes.examples * tokens * heads * 2,
                )
            })),
            _ => {}
        }
        entry.outputs.iter().for_each(|&output| self.writers[output] = Some(self.groups.len()));
        let emitted = main_output(&description).map(|position| entry.outputs[position]);
        self.groups.push(Group {
            entry,
            head: Some(Head { description, inputs, emitted }),
            chain: Vec::new(),
        });
    }

    /// Joins the last group that `step` has to wait for, if that has the elements at hand.
    fn follow(&mut self, entry: &'a Entry, step: Pointwise) {
        let len = self.arrays[step.output].len;
        let last = step.inputs.iter().filter_map(|&input| self.writers[input]).max();
        let can_join = |&group: &usize| {
            let mut own = step.inputs.iter().filter(|&&input| self.writers[input] == Some(group));
            own.all(|&input| {
                self.arrays[input].len == len && self.groups[group].emitted().any(|array| array == input)
            })
        };
        let group = last.filter(can_join).unwrap_or(self.groups.len());
        if group == self.groups.len() {
            self.groups.push(Group { entry, head: None, chain: Vec::new() });
        }
        self.writers[step.output] = Some(group);
        self.groups[group].chain.push(step);
    }

    /// Has `operand` read in place of the entry's output, or copied there if that has a home.
    fn stand_in(&mut self, entry: &'a Entry, is_passing: bool, operand: Operand) {
        let output = entry.outputs[0];
        if is_passing {
            self.arrays[output] = operand;
        } else {
            let (inputs, maths) = (vec![self.push(operand)], Maths::Formula(Expression::trace(|[x]| [x])));
            self.follow(entry, Pointwise { inputs, output, maths });
        }
    }

    fn table(&mut self, entry: &Entry, len: usize) -> Result<Operand> {
        let inputs = entry.inputs.iter().map(|&input| self.input_range(input)).collect::<Result<_>>()?;
        let preparation = Preparation::Table(entry.operation.clone(), inputs);
        if !entry.inputs.is_empty() {
            let array = self.prepare(preparation, len);
            return Ok(self.arrays[array]);
        }
        let start = self.tables.len();
        self.tables.resize(start + len, 0);
        preparation.fill(&[], Shard::whole(Key::new(0)), bytemuck::cast_slice_mut(&mut self.tables[start..]));
        Ok(Operand::at(TABLES, start..start + len))
    }

    /// An array that the host computes for each run. Passes that drop alike share their seeds.
    fn prepare(&mut self, preparation: Preparation, len: usize) -> usize {
        let known =
            self.preparations.iter().find(|(other, range)| range.len() == len && other.is_like(&preparation));
        let range = known.map_or(self.sent..self.sent + len, |(_, range)| range.clone());
        if range.start == self.sent {
            self.sent += len;
            self.preparations.push((preparation, range.clone()));
        }
        self.push(Operand::at(INPUTS, range))
    }

    fn push(&mut self, operand: Operand) -> usize {
        self.arrays.push(operand);
        self.writers.push(None);
        self.arrays.len() - 1
    }

    fn input_range(&self, array: usize) -> Result<Range<usize>> {
        match self.arrays[array] {
            Operand { len, place: Place::At { region: INPUTS, start } } => Ok(start..start + len),
            _ => Err(Error::new("on a GPU, its lengths or positions must be inputs of the graph")),
        }
    }
}

/// Says which operation an error is about.
pub fn blame(entry: &Entry, error: Error) -> Error {
    let place = if entry.layer.is_empty() { String::new() } else { format!(" in layer `{}`", entry.layer) };
    error.context(format!("cannot run `{}`{place}", entry.operation.name()))
}
