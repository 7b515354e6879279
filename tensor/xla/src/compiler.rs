//! From a program's form to an executable: through memory, then the workspace, and only then the compiler.

use std::hash::{DefaultHasher, Hasher};
use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;
use engine_backend::{Error, Result};

use crate::pjrt::{CompileOptions, DeviceHandle, Executable};
use crate::programs::Form;
use crate::{Platform, Runtime};

/// Keeps compiled programs for other processes. It may lose any, and must not return a damaged one.
pub trait ProgramCache: Send {
    /// What was kept for this key.
    fn get(&self, key: &[u8]) -> Option<Vec<u8>>;

    /// Keeps a program.
    fn put(&self, key: &[u8], program: &[u8]);
}

pub struct Compiler {
    runtime: &'static Runtime,
    devices: Vec<DeviceHandle>,
    /// All that a compiled program depends on, besides its text and options.
    environment: String,
    cache: Box<dyn ProgramCache>,
    memory: Option<u64>,
    known: Vec<(Form, Arc<Executable>)>,
    /// How many it had to compile.
    pub compiled: u64,
}

impl Compiler {
    /// For programs that take at most `memory` bytes on each of these devices, which are this `hardware`.
    pub fn new(
        runtime: &'static Runtime,
        (devices, hardware): (Vec<DeviceHandle>, &str),
        cache: Box<dyn ProgramCache>,
        memory: Option<u64>,
    ) -> Self {
        let mut environment = hardware.to_owned();
        if runtime.plugin.platform == Platform::Cpu {
            // Its code uses every instruction that this processor has, and hosts may share a workspace.
            let processor = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
            environment.extend(
                processor.lines().find(|line| line.starts_with("flags") || line.starts_with("Features")),
            );
        }
        Self { runtime, devices, environment, cache, memory, known: Vec::new(), compiled: 0 }
    }

    pub fn executable(&mut self, form: &Form) -> Result<Arc<Executable>> {
        if let Some((_, executable)) = self.known.iter().find(|(known, _)| known == form) {
            return Ok(executable.clone());
        }
        let executable = Arc::new(self.load(form)?);
        if let Some((needed, limit)) =
            executable.memory().zip(self.memory).filter(|(needed, limit)| needed > limit)
        {
            let [needed, limit] = [needed, limit].map(ByteSize);
            return Err(Error::too_little_memory(format!("a program needs {needed}, and may take {limit}")));
        }
        self.known.push((form.clone(), executable.clone()));
        Ok(executable)
    }

    /// Frees the executables of some forms.
    pub fn forget(&mut self, is_over: impl Fn(&Form) -> bool) {
        self.known.retain(|(form, _)| !is_over(form));
    }

    fn load(&mut self, form: &Form) -> Result<Executable> {
        let (client, text) = (self.runtime.client, form.text()?);
        if let Some(folder) = std::env::var_os("ENGINE_XLA_DUMP").filter(|folder| !folder.is_empty()) {
            dump(Path::new(&folder), &text)?;
        }
        let ids = self.devices[..form.replicas()].iter().map(|device| device.id).collect();
        let (mut flags, of_user) =
            (self.runtime.plugin.flags(), std::env::var("XLA_FLAGS").unwrap_or_default());
        flags.retain(|(name, _)| !of_user.contains(name));
        let options = CompileOptions::encode(ids, &flags);
        let key = [self.environment.as_bytes(), &options, text.as_bytes()].concat();
        if let Some(executable) = self.cache.get(&key).and_then(|bytes| client.deserialize(&bytes).ok()) {
            return Ok(executable);
        }
        let executable =
            client.compile(&text, &options).map_err(|error| error.context("XLA cannot compile a program"))?;
        self.compiled += 1;
        executable.serialize().iter().for_each(|bytes| self.cache.put(&key, bytes));
        Ok(executable)
    }
}

fn dump(folder: &Path, text: &str) -> Result<()> {
    let mut hasher = DefaultHasher::new();
    hasher.write(text.as_bytes());
    let path = folder.join(format!("{:016x}.mlir", hasher.finish()));
    let written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, text));
    written.map_err(|error| {
        Error::new(format!("cannot write `{}` for ENGINE_XLA_DUMP: {error}", path.display()))
    })
}
