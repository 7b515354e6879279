//! Choosing GPUs, and giving each to one step at a time.

use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use serde::Serialize;

use crate::{Backend, Error, Result};

/// A way to the machine's GPUs.
pub trait Driver: Send + Sync {
    /// The adapters, best first, in an order that does not change while the process runs.
    fn adapters(&self) -> Vec<Adapter>;

    /// A back end with a replica on each of these GPUs.
    fn open(&self, gpus: Claimed, resources: Resources) -> Result<Box<dyn Backend>>;
}

/// What a back end on GPUs may use.
#[derive(Clone, Copy)]
pub struct Resources {
    /// The host's cores, which prepare batches.
    pub cores: usize,
    /// The bytes on each GPU, if there is a limit.
    pub memory: Option<u64>,
}

/// A GPU, or a program that acts as one.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Adapter {
    /// The model.
    pub name: String,
    /// The graphics API, and the driver with its version.
    pub driver: String,
    /// Whether it is a program on the CPU.
    pub is_software: bool,
    /// Whether it has 16-bit floating-point numbers.
    pub has_f16: bool,
    /// Whether it has instructions that multiply matrices of them.
    pub has_matrices: bool,
    /// The most bytes in one buffer. Larger arrays take several.
    pub buffer_bytes: u64,
}

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// GPUs belong to the process, whatever its registries and runs.
static DRIVER: OnceLock<Box<dyn Driver>> = OnceLock::new();
/// The positions among the [`chosen`] that are in use.
static TAKEN: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// Lets steps use the GPUs of `driver`. Only the first call counts.
pub fn install(driver: impl Driver + 'static) {
    DRIVER.get_or_init(|| Box::new(driver));
}

fn driver() -> Result<&'static dyn Driver> {
    DRIVER.get().map(Box::as_ref).ok_or_else(|| {
        Error::new("this binary was built without support for GPUs")
            .hint("use a released package, or build it with `--features gpu`")
    })
}

/// All of this machine's adapters.
pub fn adapters() -> Result<Vec<Adapter>> {
    Ok(driver()?.adapters())
}

/// The positions of the adapters that steps use: those that `ENGINE_GPU` names, or else all of the first
/// real model that `CUDA_VISIBLE_DEVICES` allows. With other models beside them, timing would decide a step's bytes.
pub fn chosen(adapters: &[Adapter]) -> Result<Vec<usize>> {
    let names = std::env::var("ENGINE_GPU").unwrap_or_default();
    let chosen = choose(adapters, &names)?;
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(visible) if names.is_empty() => keep_visible(adapters, chosen, &visible),
        _ => Ok(chosen),
    }
}

/// Slurm and users of a shared machine hand out NVIDIA's cards by this list, which Vulkan does not read.
fn keep_visible(adapters: &[Adapter], chosen: Vec<usize>, visible: &str) -> Result<Vec<usize>> {
    let is_nvidia = |adapter: &Adapter| adapter.driver.contains("NVIDIA") || adapter.name.contains("NVIDIA");
    let cards = adapters.iter().filter(|adapter| is_nvidia(adapter)).count();
    let numbers: Vec<_> = visible.split(',').map(|entry| entry.trim().parse::<usize>()).collect();
    let hides_all = visible.trim().is_empty() || visible.starts_with('-');
    // Where a control group hides the other cards, the list has all that are left.
    if !is_nvidia(&adapters[chosen[0]]) || numbers.len() >= cards && !hides_all {
        return Ok(chosen);
    }
    // CUDA's order among different models, and its UUIDs, cannot be known here.
    let position =
        |number: Result<usize, _>| chosen.get(number.ok()?).copied().filter(|_| chosen.len() == cards);
    numbers.into_iter().map(position).collect::<Option<_>>().ok_or_else(|| {
        Error::new(format!("CUDA_VISIBLE_DEVICES is `{visible}`, by which no GPU can be chosen"))
            .hint("name one in ENGINE_GPU; `engine devices` lists them")
    })
}

fn choose(adapters: &[Adapter], names: &str) -> Result<Vec<usize>> {
    let hint = match Vec::from_iter(adapters.iter().map(|adapter| adapter.name.as_str())).join("`, `") {
        all if all.is_empty() => {
            "install the card's driver for Vulkan, Metal or DirectX 12, or use the CPU".into()
        }
        all => format!("ENGINE_GPU takes a part of the name of an adapter: `{all}`"),
    };
    let such = |problem: String, suits: &dyn Fn(&Adapter) -> bool| {
        let found = Vec::from_iter((0..adapters.len()).filter(|&index| suits(&adapters[index])));
        if found.is_empty() { Err(Error::new(problem).hint(&hint)) } else { Ok(found) }
    };
    let names = Vec::from_iter(names.split(',').map(str::trim).filter(|name| !name.is_empty()));
    if names.is_empty() {
        let aside = if adapters.is_empty() { "" } else { ", only software that acts as one" };
        let first = adapters.iter().find(|adapter| !adapter.is_software);
        return such(format!("no GPU was found{aside}"), &|adapter| Some(adapter) == first);
    }
    let named = |entry: &&str| {
        let numbered =
            entry.rsplit_once(':').and_then(|(name, number)| Some((name, number.parse::<usize>().ok()?)));
        let name = numbered.map_or(*entry, |(name, _)| name);
        let found = such(format!("no GPU has `{name}`, from ENGINE_GPU, in its name"), &|adapter| {
            adapter.name.to_lowercase().contains(&name.to_lowercase())
        })?;
        let Some((_, number)) = numbered else { return Ok(found) };
        found.get(number).map(|&position| vec![position]).ok_or_else(|| {
            Error::new(format!("ENGINE_GPU has `{entry}`, and only {} GPU(s) have that name", found.len()))
                .hint("they count from 0")
        })
    };
    Ok(names.iter().map(named).collect::<Result<Vec<_>>>()?.concat())
}

/// Takes the first free slot and up to `count - 1` with the same adapter, as others would give other bytes.
fn take(taken: &mut BTreeSet<usize>, slots: &[&Adapter], count: usize) -> Vec<usize> {
    let free = Vec::from_iter((0..slots.len()).filter(|slot| !taken.contains(slot)));
    let alike =
        Vec::from_iter(free.iter().copied().filter(|&slot| slots[slot] == slots[free[0]]).take(count));
    taken.extend(&alike);
    alike
}

/// GPUs of one kind that no other step of this process has, until this is dropped.
#[derive(Default)]
pub struct Claimed {
    /// Each one's position among the driver's adapters.
    pub adapters: Vec<usize>,
    slots: Vec<usize>,
}

impl Drop for Claimed {
    fn drop(&mut self) {
        TAKEN.lock().expect("nothing panics under this lock").retain(|slot| !self.slots.contains(slot));
    }
}

impl Claimed {
    /// From one to `count` GPUs. While none is free it waits, and calls `waiting`.
    pub fn wait<E: From<Error>>(count: usize, mut waiting: impl FnMut() -> Result<(), E>) -> Result<Self, E> {
        let all = adapters()?;
        let positions = chosen(&all)?;
        let candidates = Vec::from_iter(positions.iter().map(|&position| &all[position]));
        loop {
            let slots = take(&mut TAKEN.lock().expect("nothing panics under this lock"), &candidates, count);
            if !slots.is_empty() {
                return Ok(Self { adapters: slots.iter().map(|&slot| positions[slot]).collect(), slots });
            }
            waiting()?;
            std::thread::sleep(LOOK_EVERY);
        }
    }

    /// A back end with a replica on each.
    pub fn open(self, resources: Resources) -> Result<Box<dyn Backend>> {
        driver()?.open(self, resources)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine() -> [Adapter; 4] {
        ["GeForce", "Radeon", "GeForce", "llvmpipe"].map(|name| Adapter {
            name: name.into(),
            driver: String::new(),
            is_software: name == "llvmpipe",
            has_f16: true,
            has_matrices: false,
            buffer_bytes: 1 << 30,
        })
    }

    #[test]
    fn software_is_used_only_by_name() {
        let all = machine();
        assert_eq!(choose(&all, "").unwrap(), [0, 2]);
        assert_eq!(choose(&all, "geforce:1,radeon").unwrap(), [2, 1]);
        assert_eq!(choose(&all, "LLVM, geforce,llvm").unwrap(), [3, 0, 2, 3]);
        for (adapters, names, words) in [
            (&all[3..], "", "only software"),
            (&all, "arc", "`arc`"),
            (&all, "radeon:1", "only 1"),
            (&[], "", "no GPU"),
        ] {
            assert!(choose(adapters, names).unwrap_err().to_string().contains(words));
        }
    }

    #[test]
    fn cards_that_cuda_may_not_use_are_left_alone() {
        let [card, other, ..] =
            machine().map(|adapter| Adapter { driver: "Vulkan NVIDIA".into(), ..adapter });
        let visible = |all: &[Adapter], list| keep_visible(all, choose(all, "").unwrap(), list).ok();
        let (like, mixed) = (vec![card.clone(); 3], [card, other]);
        assert_eq!(visible(&like, "2, 1"), Some(vec![2, 1]));
        assert_eq!(visible(&like[..1], "GPU-8932f937"), Some(vec![0]));
        assert_eq!(visible(&machine(), "1"), Some(vec![0, 2]));
        for (all, list) in
            [(&like[..], "3"), (&like, "GPU-8932f937"), (&like[..1], ""), (&like[..1], "-1"), (&mixed, "1")]
        {
            assert_eq!(visible(all, list), None, "{list}");
        }
    }

    #[test]
    fn steps_get_different_gpus_and_replicas_like_ones() {
        let (all, mut taken) = (machine(), BTreeSet::new());
        let slots = Vec::from_iter(&all[..3]);
        assert_eq!([3, 1, 1].map(|count| take(&mut taken, &slots, count)), [vec![0, 2], vec![1], vec![]]);
    }
}
