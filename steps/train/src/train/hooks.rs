//! A run's callbacks, in the order in which they are called.

use engine_core::{Error, Part, Result};

use super::config::TrainConfig;
use crate::callback::{Callback, Hooks, Memory, Outline};

/// A started callback.
pub struct Attached<'a> {
    pub hooks: Box<dyn Hooks + 'a>,
    pub role: Role,
    /// Its type, for messages.
    pub name: String,
}

pub enum Role {
    /// It can change the run, and its memory is at this position in the state.
    Acting(usize),
    /// Its memory is not saved, so watchers can come and go between a checkpoint and its use.
    Watching(Memory),
}

impl<'a> Attached<'a> {
    pub fn watching(hooks: impl Hooks + 'a) -> Self {
        Self { hooks: Box::new(hooks), role: Role::Watching(Memory::default()), name: String::new() }
    }
}

/// Starts the config's callbacks and that of its schedule.
pub fn attach<'a>(config: &'a TrainConfig, outline: &Outline) -> Result<Vec<Attached<'a>>> {
    let mut callbacks: Vec<&Part<dyn Callback>> = config.callbacks.iter().collect();
    callbacks.sort_by_key(|callback| !callback.traits().averages_weights);
    let listed = callbacks.into_iter().map(|callback| {
        (
            callback.start(outline).map_err(|error| callback.blame(error)),
            callback.is_watch_only(),
            callback.type_name(),
        )
    });
    let of_schedule = config.lr_scheduler.callback().map(|callback| {
        (
            callback.start(outline).map_err(|error| error.at("lr_scheduler")),
            false,
            config.lr_scheduler.type_name(),
        )
    });

    let mut positions = 0..;
    let attached = listed.chain(of_schedule).map(|(hooks, only_watches, name)| {
        let role = if only_watches {
            Role::Watching(Memory::default())
        } else {
            Role::Acting(positions.next().expect("it is endless"))
        };
        Ok::<_, Error>(Attached { hooks: hooks?, role, name: name.to_owned() })
    });
    attached.collect()
}
