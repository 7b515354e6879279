//! What a step keeps on its GPUs.

use std::collections::BTreeMap;
use std::ops::Range;

use engine_core::Result;
use engine_nn::kernels::rule::Rule;
use engine_nn::kernels::{InstructionSet, LANES, Team};
use engine_nn::{Expression, Parameters};

use super::store::Stores;
use super::{Array, Card, Ranges, Sweep};
use crate::optimizer::MoveTowards;

/// The replicas, of which the first has the optimizer's state.
pub struct Gpus {
    pub replicas: Vec<Replica>,
    pub moments: Vec<Array>,
    pub averaged: Option<Array>,
    /// Whether the host's weights and average are those on the GPU.
    pub is_downloaded: bool,
}

/// One GPU with a copy of the weights.
pub struct Replica {
    /// Its position among the replicas.
    pub number: usize,
    pub weights: Array,
    /// The inputs of a run, before they are sent.
    pub inputs: Vec<f32>,
    /// The threads that fill them.
    pub team: Team,
    pub stores: Stores,
    /// Gradients that are not in use.
    pub spare: Vec<Array>,
    flat_len: usize,
    /// Each parameter's place.
    places: Vec<Range<usize>>,
    /// By the positions of their parameters.
    ranges: BTreeMap<Vec<usize>, Ranges>,
    pub card: Card,
}

impl Gpus {
    /// With weights of zero.
    pub fn new(cards: Vec<Card>, parameters: &Parameters, cores: usize) -> Result<Self> {
        let (flat_len, cores) = (parameters.flat_len(), cores.div_ceil(cards.len()));
        let replica = |(number, mut card): (usize, Card)| {
            Ok(Replica {
                number,
                weights: card.gpu.allocate(flat_len)?,
                inputs: Vec::new(),
                team: Team::new(InstructionSet::from_environment()?, cores),
                stores: Stores::default(),
                spare: Vec::new(),
                flat_len,
                places: parameters.iter().map(|parameter| parameter.range.clone()).collect(),
                ranges: BTreeMap::new(),
                card,
            })
        };
        let replicas = cards.into_iter().enumerate().map(replica).collect::<Result<_>>()?;
        Ok(Self { replicas, moments: Vec::new(), averaged: None, is_downloaded: true })
    }

    pub fn first(&mut self) -> &mut Replica {
        &mut self.replicas[0]
    }

    pub fn set_weights(&mut self, weights: &[f32]) -> Result<()> {
        self.replicas.iter_mut().try_for_each(|replica| replica.card.gpu.write(replica.weights, 0, weights))
    }

    /// The first replica's weights that are validated and kept.
    pub fn kept(&self) -> Array {
        self.averaged.unwrap_or(self.replicas[0].weights)
    }

    /// Moves the average by `share` towards the weights; the first call copies them.
    pub fn average(&mut self, share: f32) -> Result<()> {
        let first = &mut self.replicas[0];
        let rule = Expression::trace(|[_, weight, average]| match self.averaged {
            Some(_) => [weight, MoveTowards { share }.update([average], weight)[0]],
            None => [weight, weight],
        });
        let averaged = self.averaged.map_or_else(|| first.card.gpu.allocate(first.flat_len), Ok)?;
        (self.averaged, self.is_downloaded) = (Some(averaged), false);
        first.apply(&Vec::from_iter(0..first.places.len()), [first.weights, averaged], rule)
    }

    /// Copies some parameters' part of an array of one replica to arrays of others, through the host.
    pub fn transfer(
        &mut self,
        parameters: &[usize],
        from: (usize, Array),
        to: &[(usize, Array)],
    ) -> Result<()> {
        let mut stretches: Vec<Range<usize>> = Vec::new();
        for place in parameters.iter().map(|&parameter| &self.replicas[0].places[parameter]) {
            let joined = stretches.pop_if(|last| last.end.next_multiple_of(LANES) == place.start);
            stretches.push(joined.map_or(place.start, |last| last.start)..place.end);
        }
        for stretch in stretches.into_iter().filter(|_| !to.is_empty()) {
            let mut numbers = vec![0.0; stretch.len()];
            self.replicas[from.0].card.gpu.read(from.1, stretch.start, &mut numbers)?;
            for &(replica, array) in to {
                self.replicas[replica].card.gpu.write(array, stretch.start, &numbers)?;
            }
        }
        Ok(())
    }
}

impl Replica {
    /// A new array with these numbers.
    pub fn upload(&mut self, numbers: &[f32]) -> Result<Array> {
        let array = self.card.gpu.allocate(numbers.len())?;
        self.card.gpu.write(array, 0, numbers).map(|()| array)
    }

    /// An array for a gradient, which is to go back among the spare ones.
    pub fn gradient(&mut self) -> Result<Array> {
        self.spare.pop().map_or_else(|| self.card.gpu.allocate(self.flat_len), Ok)
    }

    /// Adds the gradient `terms` to `sums`, and makes it spare.
    pub fn add(&mut self, parameters: &[usize], sums: Array, terms: Array) -> Result<()> {
        self.spare.push(terms);
        self.apply(parameters, [terms, sums], Expression::trace(|[_, term, sum]| [term, sum + term]))
    }

    /// The places of the parameters at these positions.
    pub fn ranges(&mut self, parameters: &[usize]) -> Result<Ranges> {
        if !self.ranges.contains_key(parameters) {
            let places = Vec::from_iter(parameters.iter().map(|&parameter| self.places[parameter].clone()));
            self.ranges.insert(parameters.to_vec(), self.card.gpu.divide(&places)?);
        }
        Ok(self.ranges[parameters])
    }

    fn apply(&mut self, parameters: &[usize], arrays: [Array; 2], rule: Expression) -> Result<()> {
        let (ranges, chosen) = (self.ranges(parameters)?, &vec![0; parameters.len()]);
        self.card.gpu.sweep(ranges, &Sweep { arrays: &arrays, rules: &[rule], chosen, is_gauged: false })
    }
}
