//! Finding a step's GPUs or TPUs, and opening a back end on them.

use std::sync::OnceLock;

use engine_backend::Backend;
use engine_backend::gpus::{self, Claimed, Resources};
use engine_core::process::Python;
use engine_core::{Context, Digest, Error, Launch, Ranks, Result, ResultExt, Workspace, machine};
use engine_nn::kernels::{InstructionSet, Team};
use engine_xla::{Platform, Plugin, ProgramCache, Runtime, Settings, Xla};

/// The way to a machine's accelerators.
#[derive(Clone, Copy)]
pub enum Accelerators {
    /// Vulkan, Metal or DirectX 12.
    Wgpu,
    /// A plugin of XLA.
    Xla(&'static Runtime),
}

/// What a back end is opened for.
pub struct Request<'a> {
    /// The devices that are wanted.
    pub count: usize,
    /// The host's cores, which prepare batches.
    pub cores: usize,
    /// It keeps compiled programs.
    pub workspace: &'a Workspace,
    /// The processes that share the work.
    pub ranks: &'a Ranks,
}

/// The plugin that `ENGINE_XLA_PLUGIN` names, or else those that the engine's Python has installed.
fn plugins() -> &'static [Plugin] {
    static FOUND: OnceLock<Vec<Plugin>> = OnceLock::new();
    FOUND.get_or_init(|| match std::env::var_os("ENGINE_XLA_PLUGIN").filter(|path| !path.is_empty()) {
        Some(path) => vec![Plugin::at(std::path::absolute(&path).unwrap_or(path.into()))],
        None => Plugin::installed(&Python::new(Vec::new()).package_folders()),
    })
}

/// The best of them. No other stands in for it.
pub fn plugin() -> Option<&'static Plugin> {
    plugins().first()
}

/// That plugin, started.
pub fn xla() -> Result<&'static Runtime> {
    let missing = || {
        let python = Python::new(Vec::new()).program().display().to_string();
        Error::new(format!("no XLA plugin is installed for `{python}`, and ENGINE_XLA_PLUGIN names none"))
            .hint(format!("{}; if another Python has one, name that in ENGINE_PYTHON", Plugin::INSTALL))
    };
    Ok(Runtime::start(plugin().ok_or_else(missing)?).map_err(|error| {
        let others = plugins()[1..].iter().map(|other| other.path.display());
        others.fold(error, |error, path| {
            error.hint(format!("`{path}` is installed too; to use it, name it in ENGINE_XLA_PLUGIN"))
        })
    })?)
}

impl Accelerators {
    /// What `"device": "gpu"` uses: a CUDA or ROCm plugin if one is installed and `ENGINE_GPU` names no adapter.
    /// If that fails and wgpu has a GPU, `notice` is told.
    pub fn for_gpus(notice: impl FnOnce(String)) -> Result<Self> {
        let names_adapter = std::env::var_os("ENGINE_GPU").is_some_and(|names| !names.is_empty());
        if names_adapter || !plugin().is_some_and(Plugin::is_for_gpus) {
            return Ok(Self::Wgpu);
        }
        xla().map(Self::Xla).or_else(|error| {
            gpus::adapters().and_then(|adapters| gpus::chosen(&adapters)).map_err(|_| error.clone())?;
            notice(format!("using wgpu, which is slower, as {error}"));
            Ok(Self::Wgpu)
        })
    }

    /// A back end, and the number of its devices. While those are in use it waits, and calls `waiting`.
    pub fn open(
        self,
        request: Request,
        waiting: impl FnMut() -> Result<()>,
    ) -> Result<(Box<dyn Backend>, usize)> {
        let (Request { count, cores, workspace, ranks }, memory) =
            (request, machine::size_in_variable("ENGINE_GPU_MEMORY")?);
        let Self::Xla(runtime) = self else {
            let claimed = Claimed::wait(count, waiting)?;
            let count = claimed.adapters.len();
            return Ok((claimed.open(Resources { cores, memory })?, count));
        };
        let lease = runtime
            .claim((count, Launch::of_this_process().map_or(0, |launch| launch.local_rank)), waiting)?;
        let count = lease.slots.len();
        let of_host =
            (runtime.plugin.platform == Platform::Cpu).then(|| machine::available_memory() / count as u64);
        let settings = Settings {
            team: Team::new(InstructionSet::from_environment()?, cores),
            memory: memory.or(of_host),
            cache: Box::new(Notes(workspace.clone())),
            ranks: ranks.clone(),
        };
        Ok((Box::new(Xla::new(runtime, lease, settings)?), count))
    }

    /// The same for a step, whose user is told.
    pub(crate) fn open_for(
        self,
        context: &Context,
        count: usize,
        ranks: &Ranks,
    ) -> Result<(Box<dyn Backend>, usize)> {
        let mut notice = Some("waiting for a GPU that another step has");
        let waiting = || {
            notice.take().into_iter().for_each(|notice| context.notice(notice));
            context.stop_if_interrupted()
        };
        let request = Request { count, cores: context.cores(), workspace: context.workspace(), ranks };
        let (backend, count) = self.open(request, waiting).at("device")?;
        let hardware = backend.hardware().unwrap_or_default();
        context.notice(match self {
            Self::Wgpu => format!("using {count} GPU(s): {hardware}"),
            Self::Xla(_) => format!("using {hardware}; it compiles each new shape of batch first"),
        });
        Ok((backend, count))
    }
}

struct Notes(Workspace);

impl ProgramCache for Notes {
    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.note(Digest::of(key))
    }

    fn put(&self, key: &[u8], program: &[u8]) {
        self.0.keep_note(Digest::of(key), program);
    }
}
