//! A plugin's client and its devices.

use engine_backend::Result;

use super::api::{Api, Raw, Span};
use super::options::Setting;

/// The owner of a plugin's devices. It lasts as long as the process.
#[derive(Clone, Copy)]
pub struct Client {
    pub(super) api: Api,
    pub(super) raw: Raw,
}

/// One device of a client.
#[derive(Clone, Copy)]
pub struct DeviceHandle {
    pub(super) raw: Raw,
    description: Raw,
    /// Its number in a program's assignment of devices.
    pub id: i32,
}

/// `PJRT_NamedValue`. It comes in arrays, and so cannot grow.
#[repr(C)]
#[derive(Clone, Copy)]
struct NamedValue {
    size: usize,
    extension: Raw,
    name: Span<u8>,
    kind: u32,
    /// A union of a pointer, an integer, a float and a boolean, and then a string's length.
    value: [usize; 2],
}

impl NamedValue {
    fn of((name, setting): &(&str, Setting)) -> Self {
        let (kind, value) = match setting {
            Setting::Text(text) => (0, [text.as_ptr().expose_provenance(), text.len()]),
            Setting::Integer(integer) => (1, [*integer as usize, 1]),
            Setting::Number(number) => (3, [(*number as f32).to_bits() as usize, 1]),
            Setting::Flag(flag) => (4, [usize::from(*flag), 1]),
        };
        Self { size: size_of::<Self>(), extension: Raw::NULL, name: Span::of(name.as_bytes()), kind, value }
    }
}

impl Client {
    pub fn new(api: Api, options: &[(&str, Setting)]) -> Result<Self> {
        let options = Vec::from_iter(options.iter().map(NamedValue::of));
        let created = call!(api, ClientCreate {
            options: Span<NamedValue> = Span::of(&options),
            key_value_store: [usize; 4] = [0; 4],
            client: Raw = Raw::NULL,
        })?;
        Ok(Self { api, raw: created.client })
    }

    /// Such as `cuda`.
    pub fn platform_name(&self) -> Result<String> {
        let found =
            call!(self.api, ClientPlatformName { client: Raw = self.raw, text: Span<u8> = Span::EMPTY })?;
        // SAFETY: the text belongs to the client.
        Ok(unsafe { found.text.text() })
    }

    /// Such as the version of CUDA.
    pub fn platform_version(&self) -> Result<String> {
        let found =
            call!(self.api, ClientPlatformVersion { client: Raw = self.raw, text: Span<u8> = Span::EMPTY })?;
        // SAFETY: the text belongs to the client.
        Ok(unsafe { found.text.text() })
    }

    pub fn devices(&self) -> Result<Vec<DeviceHandle>> {
        let found = call!(self.api, ClientAddressableDevices { client: Raw = self.raw, all: Span<Raw> = Span::EMPTY })?;
        let describe = |&raw: &Raw| {
            let description =
                call!(self.api, DeviceGetDescription { device: Raw = raw, it: Raw = Raw::NULL })?.it;
            let id =
                call!(self.api, DeviceDescriptionId { of: Raw = description, id: [i32; 2] = [0; 2] })?.id[0];
            Ok(DeviceHandle { raw, description, id })
        };
        // SAFETY: the list belongs to the client.
        unsafe { found.all.items() }.iter().map(describe).collect()
    }

    /// The model of a device.
    pub fn kind(&self, device: DeviceHandle) -> Result<String> {
        let found = call!(self.api, DeviceDescriptionKind { of: Raw = device.description, text: Span<u8> = Span::EMPTY })?;
        // SAFETY: the text belongs to the device.
        Ok(unsafe { found.text.text() })
    }

    /// The most bytes that a device's allocator gives out, if it tells.
    pub fn memory(&self, device: DeviceHandle) -> Option<u64> {
        let found = call!(
            self.api,
            DeviceMemoryStats {
                device: Raw = device.raw,
                bytes_in_use: i64 = 0,
                // Each is a number, and whether that is set.
                statistics: [[u64; 2]; 10] = [[0; 2]; 10],
            }
        );
        let [bytes_limit, is_set] = found.ok()?.statistics[3];
        (is_set != 0).then_some(bytes_limit)
    }
}
