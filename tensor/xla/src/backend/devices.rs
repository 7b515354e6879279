//! A back end's devices: sending to them, running programs on them and fetching from them.

use engine_backend::Result;
use engine_backend::pool::Lease;

use crate::compiler::Compiler;
use crate::hlo::Shape;
use crate::lower::Target;
use crate::pjrt::{Buffer, DeviceHandle, Download};
use crate::programs::{Form, words};
use crate::{Platform, ProgramCache, Runtime};

pub struct Devices {
    runtime: &'static Runtime,
    handles: Vec<DeviceHandle>,
    /// All that results depend on.
    pub hardware: String,
    pub target: Target,
    /// The bytes on each, if they are known.
    pub memory: Option<u64>,
    pub compiler: Compiler,
    /// The programs that were started, and the bytes that came back.
    pub calls: u64,
    pub fetched: u64,
    _lease: Lease,
}

impl Devices {
    pub fn new(
        runtime: &'static Runtime,
        lease: Lease,
        (cache, limit): (Box<dyn ProgramCache>, Option<u64>),
        ranks: usize,
    ) -> Self {
        let (first, count) = (&runtime.devices[lease.slots[0]], lease.slots.len());
        let (handles, target) =
            (Vec::from_iter(lease.slots.iter().map(|&at| runtime.devices[at].handle)), runtime.target());
        let mut details = vec![runtime.version.clone()];
        details.extend((target.f32_precision == "HIGHEST").then(|| "no TF32".to_owned()));
        if runtime.plugin.platform == Platform::Cpu {
            details.push(format!("{} threads", crate::plugins::cores().max(runtime.devices.len())));
        }
        if runtime.plugin.platform == Platform::Cuda {
            details.extend(
                std::fs::read_to_string("/sys/module/nvidia/version")
                    .map(|it| format!("driver {}", it.trim())),
            );
        }
        details.extend(
            ["XLA_FLAGS", "LIBTPU_INIT_ARGS"].into_iter().flat_map(std::env::var).filter(|it| !it.is_empty()),
        );
        let kind = format!("{} through XLA ({})", first.name, details.join(", "));
        let hardware = format!("{count} x {kind}")
            + &if ranks > 1 { format!(" on each of {ranks} ranks") } else { String::new() };
        let memory = limit.into_iter().chain(first.memory_bytes).min();
        let compiler = Compiler::new(runtime, (handles.clone(), &kind), cache, memory);
        Self { runtime, handles, hardware, target, memory, compiler, calls: 0, fetched: 0, _lease: lease }
    }

    pub fn count(&self) -> usize {
        self.handles.len()
    }

    pub fn send(&self, replica: usize, numbers: &[f32], shape: &Shape) -> Result<Buffer> {
        self.runtime.client.upload(numbers, shape, self.handles[replica])
    }

    pub fn send_words(&self, replica: usize, numbers: &[f32], axes: &[usize]) -> Result<Buffer> {
        self.send(replica, numbers, &words(axes))
    }

    pub fn fetch(&mut self, buffer: &Buffer, axes: &[usize]) -> Result<Download> {
        self.fetched += (engine_ir::count(axes) * size_of::<f32>()) as u64;
        buffer.download(axes)
    }

    /// Starts a program on one replica.
    pub fn run(&mut self, form: &Form, replica: usize, arguments: Vec<&Buffer>) -> Result<Vec<Buffer>> {
        self.calls += 1;
        Ok(self.compiler.executable(form)?.run(&[arguments], Some(self.handles[replica]))?.remove(0))
    }

    /// Starts one that all replicas run together.
    pub fn run_together(&mut self, form: &Form, arguments: &[Vec<&Buffer>]) -> Result<Vec<Vec<Buffer>>> {
        if let [only] = arguments {
            return Ok(vec![self.run(form, 0, only.clone())?]);
        }
        self.calls += 1;
        let results = self.compiler.executable(form)?.run(arguments, None)?;
        // There, a second one may take the threads that the first needs to finish.
        if self.runtime.plugin.platform == Platform::Cpu {
            results.iter().filter_map(|own| own.last()).try_for_each(Buffer::wait)?;
        }
        Ok(results)
    }
}
