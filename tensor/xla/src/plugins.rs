//! The plugins that PyPI has, where they lie, and how each is set up.

use std::fs;
use std::path::{Path, PathBuf};

use engine_backend::{Error, Result};
use serde::Serialize;

use crate::pjrt::{Api, Client, Setting};

/// These are loaded before the CUDA plugin, so that it gets the copies from PyPI and not the system's.
const CUDA_LIBRARIES: [&str; 9] =
    ["cudart", "nvJitLink", "nvrtc", "cublasLt", "cublas", "nccl", "cupti", "cusparse", "cudnn"];
const GOOGLE_ON_PCI: &str = "0x1ae0";
/// The TPUs from v3 to v7 there.
const TPUS_ON_PCI: [&str; 7] = ["0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"];

/// What a plugin drives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Platform {
    /// NVIDIA's GPUs.
    Cuda,
    /// AMD's.
    Rocm,
    /// Google's TPUs.
    Tpu,
    /// The processor.
    Cpu,
    /// Anything else.
    Other,
}

impl Platform {
    pub(crate) fn named_in(name: &str) -> Self {
        let known = [
            ("cuda", Self::Cuda),
            ("gpu", Self::Cuda),
            ("rocm", Self::Rocm),
            ("tpu", Self::Tpu),
            ("cpu", Self::Cpu),
        ];
        known.into_iter().find(|(word, _)| name.contains(word)).map_or(Self::Other, |(_, platform)| platform)
    }
}

/// A plugin's file.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Plugin {
    /// Where it is.
    pub path: PathBuf,
    /// What it drives. Until it is started, that is known only from its name.
    pub platform: Platform,
}

impl Plugin {
    /// The one at `path`.
    pub fn at(path: PathBuf) -> Self {
        Self { platform: Platform::named_in(&path.file_name().unwrap_or_default().to_string_lossy()), path }
    }

    /// Those in the folders where a Python has its packages, best first. The CPU's comes last.
    pub fn installed(folders: &[PathBuf]) -> Vec<Self> {
        const PLACES: [&str; 6] = [
            "jax_plugins/xla_cuda13/xla_cuda_plugin.so",
            "jax_plugins/xla_cuda12/xla_cuda_plugin.so",
            "jax_plugins/xla_rocm7/xla_rocm_plugin.so",
            "jax_plugins/xla_rocm60/xla_rocm_plugin.so",
            "libtpu/libtpu.so",
            "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so",
        ];
        let paths = PLACES.iter().flat_map(|place| folders.iter().map(move |folder| folder.join(place)));
        paths.filter(|path| path.is_file()).map(Self::at).collect()
    }

    /// Whether it drives GPUs.
    pub fn is_for_gpus(&self) -> bool {
        matches!(self.platform, Platform::Cuda | Platform::Rocm)
    }

    /// Loads it, and has it open its devices.
    pub(crate) fn start(&self) -> Result<(Api, Client)> {
        let path = self.path.display();
        // Without a chip, libtpu waits for minutes for an answer from the cloud's metadata server.
        if self.platform == Platform::Tpu && !has_tpu() {
            return Err(Error::new(format!(
                "the XLA plugin `{path}` found no device: this machine has no TPU"
            )));
        }
        self.cuda_libraries().iter().for_each(|library| Api::preload(library));
        let api = Api::load(&self.path).map_err(|error| {
            error
                .context(format!("cannot load the XLA plugin `{path}`"))
                .hint(format!("{}, or correct ENGINE_XLA_PLUGIN", Self::INSTALL))
        })?;
        let client = Client::new(api, &self.client_options()?).map_err(|error| {
            error.context(format!("the XLA plugin `{path}` found no device")).hint(match self.platform {
                Platform::Cuda => {
                    "see that `nvidia-smi` lists a card, and that CUDA_VISIBLE_DEVICES does not hide it; \
                     a driver older than 580 needs `[cuda12]` in place of `[cuda]`"
                }
                _ => "see that the device's driver is installed, and that no other process holds the device",
            })
        })?;
        Ok((api, client))
    }

    /// Tells its build, and those of the libraries that it loads, from others. None of them says its release
    /// through PJRT, and two releases hardly ever have one size.
    pub(crate) fn build(&self) -> u64 {
        self.cuda_libraries()
            .iter()
            .chain([&self.path])
            .map(|path| path.metadata().map_or(0, |file| file.len()))
            .sum()
    }

    /// How to get one.
    pub const INSTALL: &str = "install the engine's Python package with the extra `[cuda]` or `[tpu]`, or \
        `pip install xla-cpu-pjrt` to try XLA on the CPU";

    fn client_options(&self) -> Result<Vec<(&str, Setting)>> {
        Ok(match self.platform {
            // Memory is taken as it is needed, since Python steps and other processes share the card.
            Platform::Cuda | Platform::Rocm => {
                vec![("preallocate", Setting::Flag(false)), ("memory_fraction", Setting::Number(0.92))]
            }
            Platform::Cpu => vec![("cpu_device_count", Setting::Integer(cpu_devices()?.into()))],
            Platform::Tpu | Platform::Other => Vec::new(),
        })
    }

    /// The compiler's flags. Plugins refuse those that they do not know. Fast minima and maxima would lose a NaN.
    pub(crate) fn flags(&self) -> Vec<(&'static str, Setting)> {
        let flag = |name, value| (name, Setting::Flag(value));
        match self.platform {
            Platform::Cuda | Platform::Rocm => {
                let toolkit =
                    self.nvidia_packages().into_iter().find(|folder| folder.join("nvvm/libdevice").is_dir());
                let toolkit =
                    toolkit.map(|it| ("xla_gpu_cuda_data_dir", Setting::Text(it.display().to_string())));
                let usual = [
                    flag("xla_gpu_deterministic_ops", true),
                    // That stops XLA from timing kernels, and untuned, its own matmuls have tiles of 16 by 8.
                    flag("xla_gpu_enable_triton_gemm", false),
                    flag("xla_gpu_enable_fast_min_max", false),
                ];
                usual.into_iter().chain(toolkit).collect()
            }
            Platform::Cpu => vec![flag("xla_cpu_enable_fast_min_max", false)],
            Platform::Tpu | Platform::Other => Vec::new(),
        }
    }

    /// The folders of NVIDIA's packages beside it. Those for CUDA 13 share one, but for cuDNN and NCCL.
    fn nvidia_packages(&self) -> Vec<PathBuf> {
        let Some(site) = self.path.ancestors().nth(3).filter(|_| self.platform == Platform::Cuda) else {
            return Vec::new();
        };
        let is_13 = self.path.parent().is_some_and(|folder| folder.ends_with("xla_cuda13"));
        let mut folders = entries(&site.join("nvidia"));
        folders.retain(|it| it.ends_with("cudnn") || it.ends_with("nccl") || it.ends_with("cu13") == is_13);
        folders
    }

    fn cuda_libraries(&self) -> Vec<PathBuf> {
        let files =
            Vec::from_iter(self.nvidia_packages().iter().flat_map(|folder| entries(&folder.join("lib"))));
        let named = |name: &&str| {
            files.iter().find(|file| {
                file.file_name().is_some_and(|it| it.to_string_lossy().starts_with(&format!("lib{name}.so.")))
            })
        };
        CUDA_LIBRARIES.iter().filter_map(named).cloned().collect()
    }
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The CPU plugin starts a thread for each core or device, and more threads than cores slow it down.
fn cpu_devices() -> Result<u8> {
    let Ok(given) = std::env::var("ENGINE_XLA_CPU_DEVICES") else { return Ok(cores().clamp(2, 255) as u8) };
    let count = given.parse().ok().filter(|count| *count > 0);
    count.ok_or_else(|| {
        Error::new(format!("ENGINE_XLA_CPU_DEVICES is `{given}`, and not a number from 1 to 255"))
    })
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths =
        Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()));
    paths.sort();
    paths
}

fn has_tpu() -> bool {
    entries(Path::new("/sys/bus/pci/devices")).iter().any(|device| {
        let has = |file: &str, start: &str| {
            fs::read_to_string(device.join(file)).is_ok_and(|it| it.starts_with(start))
        };
        has("vendor", GOOGLE_ON_PCI) && TPUS_ON_PCI.iter().any(|id| has("device", id))
    })
}
