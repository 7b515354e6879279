//! Predicting again and again, without planning each time.

use engine_backend::{ArrayRef, Backend, Handle};
use engine_core::Result;
use engine_data::Loader;

use crate::inference::{Event, Runner};
use crate::scorer::Scorer;
use crate::{Inference, device};

/// With fewer weights, waking a second thread takes longer than the work that it would get.
const WEIGHTS_FOR_THREADS: usize = 1 << 20;

self_cell::self_cell!(
    struct Programs<'a> {
        owner: Scorer<'a>,
        #[covariant]
        dependent: Runner,
    }
);

/// One replica of a network on the CPU, with the programs that it has compiled.
pub struct Session<'a> {
    programs: Programs<'a>,
    backend: Box<dyn Backend>,
    weights: (&'a [f32], Handle),
}

impl<'a> Session<'a> {
    /// It compiles nothing yet.
    pub fn new(Inference { network, head, weights, precision, cores, .. }: Inference<'a>) -> Result<Self> {
        let programs = Programs::new(Scorer::new(network, head, &[], &[])?, |scorer| {
            Runner::new(network, scorer, precision)
        });
        let mut backend = device::cpu(1, if weights.len() < WEIGHTS_FOR_THREADS { 1 } else { cores })?;
        Ok(Self { programs, weights: (weights, backend.upload(weights, None)?), backend: Box::new(backend) })
    }

    /// Like [`Inference::predict`], for the first batch of `loader`.
    pub fn predict<T: Send>(
        &mut self,
        loader: &dyn Loader,
        convert: impl Fn(&mut [f32]) -> T + Sync,
    ) -> Result<T> {
        let (Self { programs, backend, weights: (host, handle) }, mut found) = (self, None);
        programs.with_dependent_mut(|_, runner| {
            let weights = ArrayRef { host, handle: *handle };
            runner.run(
                &mut **backend,
                weights,
                (loader, 0..1),
                |_, sums| convert(&mut sums.outputs),
                |event| {
                    if let Event::Finished(_, _, converted) = event {
                        found = Some(converted);
                    }
                    Ok(())
                },
            )
        })?;
        Ok(found.expect("the batch was computed"))
    }
}
