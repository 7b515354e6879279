//! Adding up the gradients of several processes, through their hosts.
//!
//! Each rank adds up one slice, in the order of the ranks, and sends that to the others. All then take the same step.

use bytemuck::{cast_slice, cast_slice_mut};
use engine_backend::{Error, Result};
use engine_kernels::{Lender, share};
use engine_ranks::Ranks;

use super::Xla;
use crate::hlo::Shape;

/// Ranks that round differently would drift apart, as no weights pass between them.
pub fn require_alike(ranks: &Ranks, hardware: &str) -> Result<()> {
    let all = ranks.all_gather("hardware", hardware.as_bytes()).map_err(Error::new)?;
    let Some(other) = ranks.others().find(|&rank| all[rank] != hardware.as_bytes()) else { return Ok(()) };
    let (own, theirs) = (ranks.rank(), String::from_utf8_lossy(&all[other]));
    Err(Error::new(format!("rank {own} has {hardware}, and rank {other} has {theirs}"))
        .hint("give all ranks the same devices and the same plugin"))
}

impl Xla {
    /// Replaces this rank's gradient, which each of its replicas has, by the sum over all ranks.
    pub(super) fn add_other_ranks(&mut self, shapes: &[Shape]) -> Result<()> {
        if self.ranks.count() == 1 {
            return Ok(());
        }
        let downloads =
            self.gradients[0].iter().zip(shapes).map(|(sum, shape)| self.devices.fetch(sum, &shape.axes));
        let mut flat = Vec::with_capacity(shapes.iter().map(Shape::len).sum());
        for download in downloads.collect::<Result<Vec<_>>>()? {
            flat.extend_from_slice(download.wait()?);
        }
        self.ranks.all_gather("gradient", &[]).map_err(Error::new)?;
        all_reduce(&self.ranks, &mut flat);
        for (replica, gradient) in self.gradients.iter_mut().enumerate() {
            let mut rest = &flat[..];
            for (sum, shape) in gradient.iter_mut().zip(shapes) {
                *sum = self.devices.send(
                    replica,
                    rest.split_off(..shape.len()).expect("it was fetched"),
                    shape,
                )?;
            }
        }
        Ok(())
    }
}

fn all_reduce(ranks: &Ranks, flat: &mut [f32]) {
    let (len, own) = (flat.len(), ranks.rank());
    let slice = |rank| share(len, ranks.count(), rank);
    let mut terms = vec![flat[slice(own)].to_vec(); ranks.count()];
    let outgoing = Vec::from_iter(ranks.others().map(|rank| (rank, cast_slice(&flat[slice(rank)]))));
    let incoming = terms.iter_mut().enumerate().filter(|(rank, _)| *rank != own);
    ranks.exchange(&outgoing, &mut Vec::from_iter(incoming.map(|(rank, term)| (rank, cast_slice_mut(term)))));

    let (sum, others) = terms.split_first_mut().expect("there is a rank");
    others.iter().for_each(|term| sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += term));
    flat[slice(own)].copy_from_slice(sum);
    let (outgoing, mut lender) =
        (Vec::from_iter(ranks.others().map(|rank| (rank, cast_slice(sum)))), Lender::new(flat));
    let incoming = (0..ranks.count()).filter(|&rank| rank != own);
    ranks.exchange(
        &outgoing,
        &mut Vec::from_iter(incoming.map(|rank| (rank, cast_slice_mut(lender.write(slice(rank)))))),
    );
}
