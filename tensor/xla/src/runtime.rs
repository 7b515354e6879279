//! The process's one client, whose devices steps take in turns.

use std::sync::OnceLock;

use engine_backend::pool::{Lease, Pool};
use engine_backend::{Error, Result};

use crate::lower::Target;
use crate::pjrt::{Client, DeviceHandle};
use crate::{Platform, Plugin};

/// A started plugin.
pub struct Runtime {
    /// Its file.
    pub plugin: Plugin,
    /// Its devices. The CUDA plugin keeps to those in `CUDA_VISIBLE_DEVICES`.
    pub devices: Vec<Device>,
    /// What tells it from other plugins, and from other builds of itself.
    pub version: String,
    pub(crate) client: Client,
    pool: Pool,
}

/// One device of a plugin.
pub struct Device {
    /// The model.
    pub name: String,
    /// The most bytes that programs may take on it, if the plugin tells.
    pub memory_bytes: Option<u64>,
    pub(crate) handle: DeviceHandle,
}

impl Runtime {
    /// Starts `plugin`. Only the first call of a process counts, as two clients would compete for the devices.
    pub fn start(plugin: &Plugin) -> Result<&'static Self> {
        static STARTED: OnceLock<Result<Runtime>> = OnceLock::new();
        STARTED.get_or_init(|| Self::new(plugin)).as_ref().map_err(Error::clone)
    }

    fn new(plugin: &Plugin) -> Result<Self> {
        let (api, client) = plugin.start()?;
        let describe =
            |handle| Ok(Device { name: client.kind(handle)?, memory_bytes: client.memory(handle), handle });
        let devices = client.devices()?.into_iter().map(describe).collect::<Result<Vec<_>>>()?;
        if devices.is_empty() {
            return Err(Error::new(format!("the XLA plugin `{}` found no device", plugin.path.display())));
        }
        let (size, [major, minor]) = (plugin.build(), api.version);
        let platform =
            Vec::from_iter(client.platform_version()?.split_whitespace().map(str::to_owned)).join(" ");
        let version = format!("{platform}, PJRT {major}.{minor}, build {size:x}");
        let plugin = Plugin { platform: Platform::named_in(&client.platform_name()?), ..plugin.clone() };
        Ok(Self { plugin, devices, version, client, pool: Pool::new() })
    }

    /// The positions of the devices that steps use: all of the first one's model.
    pub fn usable(&self) -> Vec<usize> {
        (0..self.devices.len()).filter(|&at| self.devices[at].name == self.devices[0].name).collect()
    }

    /// Takes `count` devices, or all if there are fewer. Until so many are free it waits, and calls `waiting`: with
    /// fewer, timing would decide a step's bytes. The ranks of one host start at different ones, by their `local_rank`.
    pub fn claim<E>(
        &'static self,
        (count, local_rank): (usize, usize),
        waiting: impl FnMut() -> Result<(), E>,
    ) -> Result<Lease, E> {
        let mut usable = self.usable();
        let (count, len) = (count.min(usable.len()), usable.len());
        usable.rotate_left(local_rank * count % len);
        let pick = |is_free: &dyn Fn(usize) -> bool| {
            let free = Vec::from_iter(usable.iter().copied().filter(|&at| is_free(at)).take(count));
            if free.len() == count { free } else { Vec::new() }
        };
        self.pool.wait(pick, waiting)
    }

    pub(crate) fn target(&self) -> Target {
        let f32_precision = match self.plugin.platform {
            // NVIDIA's own switch, which the products that XLA writes itself would not heed.
            Platform::Cuda if std::env::var_os("NVIDIA_TF32_OVERRIDE").is_some_and(|it| it == "0") => {
                "HIGHEST"
            }
            // By default a TPU would round to `bf16`.
            Platform::Tpu => "HIGH",
            _ => "DEFAULT",
        };
        Target { f32_precision }
    }
}
