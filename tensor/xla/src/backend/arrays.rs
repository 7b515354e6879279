//! The flat arrays, of which each replica has a buffer for each parameter, in PyTorch's layout.
//!
//! A parameter is sent when it is first needed, so the moments of frozen weights take no memory on a device.

use std::sync::Arc;

use engine_backend::{ArrayRef, Handle, Result};
use engine_kernels::Lender;
use engine_passes::Parameters;
use rayon::prelude::*;

use super::devices::Devices;
use crate::hlo::Element;
use crate::pjrt::Buffer;

/// Parameters are converted in groups of about this many numbers, so that the host never holds a whole second copy.
const NUMBERS_AT_ONCE: usize = 1 << 25;

#[derive(Default)]
pub struct Arrays(Vec<Stored>);

#[derive(Default)]
struct Stored {
    parameters: Arc<Parameters>,
    /// For each parameter, a buffer on each replica, or none.
    buffers: Vec<Vec<Buffer>>,
    /// For each parameter, whether a program has ever changed it.
    is_changed: Vec<bool>,
}

fn groups<'a>(parameters: &Parameters, positions: &'a [usize]) -> impl Iterator<Item = &'a [usize]> {
    positions.chunk_by(|&a, &b| {
        parameters[a].range.start / NUMBERS_AT_ONCE == parameters[b].range.start / NUMBERS_AT_ONCE
    })
}

impl Arrays {
    /// An array of which the devices have nothing yet.
    pub fn blank(&mut self, replacing: Option<Handle>) -> Handle {
        let handle = replacing.unwrap_or(Handle(self.0.len()));
        self.0.resize_with(self.0.len().max(handle.0 + 1), Stored::default);
        self.0[handle.0] = Stored::default();
        handle
    }

    /// Sends those of the parameters at `positions` that the devices lack.
    pub fn load(
        &mut self,
        devices: &Devices,
        array: ArrayRef,
        parameters: &Arc<Parameters>,
        positions: &[usize],
    ) -> Result<()> {
        let stored = &mut self.0[array.handle.0];
        if !Arc::ptr_eq(&stored.parameters, parameters) && stored.parameters != *parameters {
            assert!(!stored.is_changed.contains(&true), "an array that was trained keeps its layout");
            let buffers = parameters.iter().map(|_| Vec::new()).collect();
            *stored =
                Stored { parameters: parameters.clone(), buffers, is_changed: vec![false; parameters.len()] };
        }
        let missing = Vec::from_iter(positions.iter().copied().filter(|&at| stored.buffers[at].is_empty()));
        for group in groups(parameters, &missing) {
            let dense: Vec<_> = group.par_iter().map(|&at| parameters[at].export(array.host)).collect();
            for (&at, numbers) in group.iter().zip(dense) {
                let shape = Element::F32.of(&parameters[at].shape);
                let copies = (0..devices.count()).map(|replica| devices.send(replica, &numbers, &shape));
                stored.buffers[at] = copies.collect::<Result<_>>()?;
            }
        }
        Ok(())
    }

    /// A replica's buffers of some parameters that were loaded.
    pub fn get(&self, array: Handle, replica: usize, positions: &[usize]) -> impl Iterator<Item = &Buffer> {
        positions.iter().map(move |&at| &self.0[array.0].buffers[at][replica])
    }

    /// Puts the next of a program's `results` in their place.
    pub fn replace(
        &mut self,
        array: Handle,
        replica: usize,
        positions: &[usize],
        results: impl Iterator<Item = Buffer>,
    ) {
        let stored = &mut self.0[array.0];
        for (&at, buffer) in positions.iter().zip(results) {
            (stored.buffers[at][replica], stored.is_changed[at]) = (buffer, true);
        }
    }

    /// Writes the parameters that have changed into `flat`.
    pub fn fetch(&self, devices: &mut Devices, array: Handle, flat: &mut [f32]) -> Result<()> {
        let (Stored { parameters, buffers, is_changed }, mut lender) = (&self.0[array.0], Lender::new(flat));
        let changed = Vec::from_iter((0..is_changed.len()).filter(|&at| is_changed[at]));
        for group in groups(parameters, &changed) {
            let start = |&at: &usize| {
                let parameter = &parameters[at];
                Ok((
                    parameter,
                    devices.fetch(&buffers[at][0], &parameter.shape)?,
                    lender.write(parameter.range.clone()),
                ))
            };
            group.iter().map(start).collect::<Result<Vec<_>>>()?.into_par_iter().try_for_each(
                |(parameter, download, stored)| {
                    download.wait().map(|dense| {
                        parameter.layout.for_each(&parameter.shape, |at, place| stored[place] = dense[at])
                    })
                },
            )?;
        }
        Ok(())
    }
}
