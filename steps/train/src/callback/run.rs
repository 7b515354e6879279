//! What a hook sees of a run, and what it can do to it.

use std::collections::BTreeMap;

use engine_backend::{Array, ArrayRef, Backend};
use engine_core::{Context, Error, Result};
use engine_nn::kernels::Buffer;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::History;
use crate::Network;

/// A run in progress.
pub struct Run<'a> {
    /// For messages, and for files of the result.
    pub context: &'a Context,
    /// The model and its parameters.
    pub network: &'a Network,
    /// The number of updates so far.
    pub updates: u64,
    /// The examples in those updates.
    pub examples: u64,
    /// The tokens in those updates, with padding.
    pub tokens: u64,
    /// The weights that are being trained.
    pub weights: &'a [f32],
    /// For each parameter, the norm of its gradient in the last update that reached it.
    pub gradient_norms: &'a dyn Fn(usize) -> f64,
    /// The losses and metrics so far.
    pub history: &'a History,
    /// This callback's own state. It is saved with each checkpoint, unless the callback only watches.
    pub memory: &'a mut Memory,
    pub(crate) backend: &'a mut dyn Backend,
    pub(crate) current: ArrayRef<'a>,
    pub(crate) averaged: &'a mut Option<Array>,
    /// `None` for a callback that only watches.
    pub(crate) controls: Option<&'a mut Controls>,
}

/// What callbacks have decided.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Controls {
    pub stopped: bool,
    pub rate_scale: f64,
}

impl Run<'_> {
    /// Makes the current update the last.
    pub fn stop(&mut self) -> Result<()> {
        self.controls()?.stopped = true;
        Ok(())
    }

    /// Changes the factor, at first 1, that multiplies the schedule's from now on.
    pub fn scale_rate(&mut self, change: impl FnOnce(f64) -> f64) -> Result<()> {
        let controls = self.controls()?;
        controls.rate_scale = change(controls.rate_scale);
        Ok(())
    }

    /// Moves an average of the weights by `share` towards the current ones; the first call copies them.
    /// From then on it is the average that is validated and kept.
    pub fn average_weights(&mut self, share: f64) -> Result<()> {
        self.controls()?;
        if let Some(average) = self.averaged {
            return Ok(self.backend.blend(average, self.current, share as f32)?);
        }
        let copy = self.averaged.insert(Array::on_host(self.backend.snapshot(self.current)?));
        Ok(self.backend.adopt(copy)?)
    }

    /// A copy of the weights that would be kept now: their average, if there is one.
    pub fn copy_kept_weights(&mut self) -> Buffer {
        let mut copy = Buffer::zeros(self.weights.len());
        // A device that has failed fails all that follows, before anything is stored.
        _ = self.backend.read(self.averaged.as_ref().map_or(self.current, Array::borrow), &mut copy);
        copy
    }

    fn controls(&mut self) -> Result<&mut Controls> {
        self.controls
            .as_deref_mut()
            .ok_or_else(|| Error::new("a callback that only watches cannot change the run"))
    }
}

/// A callback's saved state.
#[derive(Default)]
pub struct Memory {
    pub(crate) value: Value,
    /// Large arrays, by name.
    pub arrays: BTreeMap<String, Buffer>,
}

impl Memory {
    /// What was last [`set`](Self::set), or the default.
    pub fn get<T: DeserializeOwned + Default>(&self) -> Result<T> {
        Ok(if self.value.is_null() { T::default() } else { T::deserialize(&self.value)? })
    }

    /// Remembers a small value.
    pub fn set(&mut self, value: &impl Serialize) -> Result<()> {
        self.value = serde_json::to_value(value)?;
        Ok(())
    }
}
