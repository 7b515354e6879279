//! Compiling, storing and running programs.

use engine_backend::Result;

use super::api::{Api, Extensible, Raw, Span};
use super::buffer::Buffer;
use super::client::{Client, DeviceHandle};

/// A compiled program that is ready to run.
pub struct Executable {
    api: Api,
    loaded: Raw,
    /// The same apart from any device, which is what answers questions.
    plain: Raw,
    outputs: usize,
}

impl Client {
    /// Compiles StableHLO with [encoded](super::CompileOptions::encode) options.
    pub fn compile(&self, text: &str, options: &[u8]) -> Result<Executable> {
        let program = Extensible::new([Span::of(text.as_bytes()), Span::of(b"mlir")]);
        let compiled = call!(self.api, ClientCompile {
            client: Raw = self.raw,
            program: *const Extensible<[Span<u8>; 2]> = &program,
            options: Span<u8> = Span::of(options),
            executable: Raw = Raw::NULL,
        })?;
        Executable::new(self.api, compiled.executable)
    }

    /// Loads what this very plugin has [serialized](Executable::serialize).
    pub fn deserialize(&self, bytes: &[u8]) -> Result<Executable> {
        let loaded = call!(self.api, ExecutableDeserializeAndLoad {
            client: Raw = self.raw,
            bytes: Span<u8> = Span::of(bytes),
            executable: Raw = Raw::NULL,
        })?;
        Executable::new(self.api, loaded.executable)
    }
}

impl Executable {
    fn new(api: Api, loaded: Raw) -> Result<Self> {
        let plain =
            call!(api, LoadedExecutableGetExecutable { loaded: Raw = loaded, plain: Raw = Raw::NULL })?.plain;
        let outputs = call!(api, ExecutableNumOutputs { of: Raw = plain, count: usize = 0 })?.count;
        Ok(Self { api, loaded, plain, outputs })
    }

    pub fn serialize(&self) -> Result<Vec<u8>> {
        let found = call!(self.api, ExecutableSerialize {
            of: Raw = self.plain,
            bytes: Span<u8> = Span::EMPTY,
            owner: Raw = Raw::NULL,
            free: Option<extern "C" fn(Raw)> = None,
        })?;
        // SAFETY: the bytes last until their owner is freed.
        let bytes = unsafe { found.bytes.items() }.to_vec();
        found.free.inspect(|free| free(found.owner));
        Ok(bytes)
    }

    /// The bytes that a run takes on each device, its arguments included, if the plugin tells.
    pub fn memory(&self) -> Option<u64> {
        let found = call!(
            self.api,
            ExecutableGetCompiledMemoryStats { of: Raw = self.plain, sizes: [u64; 11] = [0; 11] }
        );
        let [_code, arguments, outputs, aliased, temporary, ..] = found.ok()?.sizes;
        Some((arguments + outputs + temporary).saturating_sub(aliased))
    }

    /// Starts a run with a list of arguments for each replica, and returns each one's results. A program of one
    /// replica needs a `device`. Donated arguments are of no use afterwards.
    pub fn run(&self, arguments: &[Vec<&Buffer>], device: Option<DeviceHandle>) -> Result<Vec<Vec<Buffer>>> {
        let raw = |list: &Vec<&Buffer>| Vec::from_iter(list.iter().map(|buffer| buffer.raw));
        let (inputs, mut outputs) =
            (Vec::from_iter(arguments.iter().map(raw)), vec![vec![Raw::NULL; self.outputs]; arguments.len()]);
        let (input_lists, output_lists) = (
            Vec::from_iter(inputs.iter().map(Vec::as_ptr)),
            Vec::from_iter(outputs.iter_mut().map(Vec::as_mut_ptr)),
        );
        let defaults = Extensible::new([0usize; 12]);
        call!(self.api, LoadedExecutableExecute {
            executable: Raw = self.loaded,
            options: *const Extensible<[usize; 12]> = &defaults,
            inputs: Span<*const Raw> = Span::of(&input_lists),
            inputs_each: usize = inputs[0].len(),
            outputs: *const *mut Raw = output_lists.as_ptr(),
            events: Raw = Raw::NULL,
            device: Raw = device.map_or(Raw::NULL, |device| device.raw),
        })?;
        let own = |list: Vec<Raw>| list.into_iter().map(|raw| Buffer { api: self.api, raw }).collect();
        Ok(outputs.into_iter().map(own).collect())
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        _ = call!(self.api, ExecutableDestroy { executable: Raw = self.plain });
        _ = call!(self.api, LoadedExecutableDestroy { executable: Raw = self.loaded });
    }
}
