//! Choosing among the GPUs that a graphics API offers.

use std::sync::OnceLock;

use serde::Serialize;

use crate::pool::{Lease, Pool};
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

/// GPUs belong to the process, whatever its registries and runs.
static DRIVER: OnceLock<Box<dyn Driver>> = OnceLock::new();
/// It numbers them by their positions among the [`chosen`].
static POOL: Pool = Pool::new();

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
/// real model that its vendor's list allows. With other models beside them, timing would decide a step's bytes.
pub fn chosen(adapters: &[Adapter]) -> Result<Vec<usize>> {
    let names = std::env::var("ENGINE_GPU").unwrap_or_default();
    let chosen = choose(adapters, &names)?;
    let mut lists =
        VISIBLE.into_iter().filter(|(_, vendor)| names.is_empty() && is_of(vendor, &adapters[chosen[0]]));
    match lists.find_map(|list| Some((list, std::env::var(list.0).ok()?))) {
        Some((list, visible)) => keep_visible(adapters, chosen, list, &visible),
        None => Ok(chosen),
    }
}

/// Slurm and users of a shared machine hand out a vendor's cards by these lists, which Vulkan does not read.
const VISIBLE: [(&str, &str); 3] =
    [("CUDA_VISIBLE_DEVICES", "NVIDIA"), ("ROCR_VISIBLE_DEVICES", "AMD"), ("HIP_VISIBLE_DEVICES", "AMD")];

fn is_of(vendor: &str, adapter: &Adapter) -> bool {
    adapter.driver.contains(vendor) || adapter.name.contains(vendor)
}

fn keep_visible(
    adapters: &[Adapter],
    chosen: Vec<usize>,
    (variable, vendor): (&str, &str),
    visible: &str,
) -> Result<Vec<usize>> {
    let cards = adapters.iter().filter(|adapter| is_of(vendor, adapter)).count();
    let numbers: Vec<_> = visible.split(',').map(|entry| entry.trim().parse::<usize>()).collect();
    let hides_all = visible.trim().is_empty() || visible.starts_with('-');
    // Where a control group hides the other cards, the list has all that are left.
    if !is_of(vendor, &adapters[chosen[0]]) || numbers.len() >= cards && !hides_all {
        return Ok(chosen);
    }
    // The vendor's order among different models, and its UUIDs, cannot be known here.
    let position =
        |number: Result<usize, _>| chosen.get(number.ok()?).copied().filter(|_| chosen.len() == cards);
    numbers.into_iter().map(position).collect::<Option<_>>().ok_or_else(|| {
        Error::new(format!("{variable} is `{visible}`, by which no GPU can be chosen"))
            .hint("name one in ENGINE_GPU; `engine devices` lists them")
    })
}

fn choose(adapters: &[Adapter], names: &str) -> Result<Vec<usize>> {
    const NVIDIA: &str =
        "for an NVIDIA card on Linux, install the engine's Python package with the extra `[cuda]`";
    let hint = match Vec::from_iter(adapters.iter().map(|adapter| adapter.name.as_str())).join("`, `") {
        all if all.is_empty() => {
            format!("install the card's driver for Vulkan or Metal, or use the CPU; {NVIDIA}")
        }
        all => format!("ENGINE_GPU takes a part of the name of an adapter: `{all}`; {NVIDIA}"),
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

/// The first free slot and up to `count - 1` with the same adapter, as others would give other bytes.
fn pick(is_free: &dyn Fn(usize) -> bool, slots: &[&Adapter], count: usize) -> Vec<usize> {
    let free = Vec::from_iter((0..slots.len()).filter(|&slot| is_free(slot)));
    free.iter().copied().filter(|&slot| slots[slot] == slots[free[0]]).take(count).collect()
}

/// GPUs of one kind that no other step of this process has, until this is dropped.
#[derive(Default)]
pub struct Claimed {
    /// Each one's position among the driver's adapters.
    pub adapters: Vec<usize>,
    _lease: Option<Lease>,
}

impl Claimed {
    /// From one to `count` GPUs. While none is free it waits, and calls `waiting`.
    pub fn wait<E: From<Error>>(count: usize, waiting: impl FnMut() -> Result<(), E>) -> Result<Self, E> {
        let all = adapters()?;
        let positions = chosen(&all)?;
        let candidates = Vec::from_iter(positions.iter().map(|&position| &all[position]));
        let lease = POOL.wait(|is_free| pick(is_free, &candidates, count), waiting)?;
        Ok(Self { adapters: lease.slots.iter().map(|&slot| positions[slot]).collect(), _lease: Some(lease) })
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
    fn cards_that_a_list_hides_are_left_alone() {
        let [card, other, ..] =
            machine().map(|adapter| Adapter { driver: "Vulkan NVIDIA".into(), ..adapter });
        let visible =
            |all: &[Adapter], list| keep_visible(all, choose(all, "").unwrap(), VISIBLE[0], list).ok();
        let (like, mixed) = (vec![card.clone(); 3], [card, other]);
        assert_eq!(visible(&like, "2, 1"), Some(vec![2, 1]));
        assert_eq!(visible(&like[..1], "GPU-8932f937"), Some(vec![0]));
        let radeons = vec![Adapter { name: "AMD Radeon".into(), ..machine()[1].clone() }; 2];
        assert_eq!(keep_visible(&radeons, vec![0, 1], VISIBLE[1], "1").ok(), Some(vec![1]));
        assert_eq!(visible(&machine(), "1"), Some(vec![0, 2]));
        for (all, list) in
            [(&like[..], "3"), (&like, "GPU-8932f937"), (&like[..1], ""), (&like[..1], "-1"), (&mixed, "1")]
        {
            assert_eq!(visible(all, list), None, "{list}");
        }
    }

    #[test]
    fn steps_get_different_gpus_and_replicas_like_ones() {
        static POOL: Pool = Pool::new();
        let all = machine();
        let slots = Vec::from_iter(&all[..3]);
        let leases =
            [3, 1, 1].map(|count| POOL.wait(|is_free| pick(is_free, &slots, count), || Err(())).ok());
        let taken = leases.each_ref().map(|lease| Some(lease.as_ref()?.slots.clone()));
        assert_eq!(taken, [Some(vec![0, 2]), Some(vec![1]), None]);
    }
}
