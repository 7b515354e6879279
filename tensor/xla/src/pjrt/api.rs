//! Loading a plugin, and calling the functions in its table.

use std::ffi::c_void;
use std::io::Read;
use std::path::Path;
use std::ptr::null_mut;

use engine_backend::{Error, Result};

/// A change of the major version breaks the interface. Minor versions only append functions and fields.
const MAJOR: i32 = 0;
/// The oldest that has been tested.
const LEAST_MINOR: i32 = 81;
const RESOURCE_EXHAUSTED: i32 = 8;

/// An object that belongs to the plugin.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq)]
pub struct Raw(*mut c_void);

// SAFETY: PJRT's objects may be used from any thread.
unsafe impl Send for Raw {}
// SAFETY: as above, also from several at once.
unsafe impl Sync for Raw {}

impl Raw {
    pub const NULL: Self = Self(null_mut());
}

/// A pointer and a length, as the interface passes strings and lists.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Span<T>(*const T, usize);

impl<T> Span<T> {
    pub const EMPTY: Self = Self(std::ptr::null(), 0);

    pub fn of(items: &[T]) -> Self {
        Self(items.as_ptr(), items.len())
    }

    /// # Safety
    /// The items must stay in place while the result is in use.
    pub unsafe fn items<'a>(self) -> &'a [T] {
        // SAFETY: the caller vouches for the items, and an empty list may have a null pointer.
        if self.1 == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.0, self.1) } }
    }
}

impl Span<u8> {
    /// # Safety
    /// The bytes must be there.
    pub unsafe fn text(self) -> String {
        // SAFETY: they are copied at once.
        String::from_utf8_lossy(unsafe { self.items() }).into_owned()
    }
}

/// Any struct of the interface that starts with its own size.
#[repr(C)]
pub struct Extensible<T> {
    size: usize,
    extension: Raw,
    pub fields: T,
    /// A newer plugin expects more fields, whose defaults are zero.
    later_fields: [usize; 16],
}

impl<T> Extensible<T> {
    pub fn new(fields: T) -> Self {
        Self { size: size_of::<Self>(), extension: Raw::NULL, fields, later_fields: [0; 16] }
    }
}

/// The functions that are used, by their places in `PJRT_Api`.
#[derive(Clone, Copy)]
pub enum Function {
    ErrorDestroy = 0,
    ErrorMessage = 1,
    ErrorGetCode = 2,
    PluginInitialize = 3,
    EventDestroy = 5,
    EventAwait = 8,
    ClientCreate = 10,
    ClientPlatformName = 12,
    ClientPlatformVersion = 14,
    ClientAddressableDevices = 16,
    ClientCompile = 20,
    ClientBufferFromHostBuffer = 22,
    DeviceDescriptionId = 23,
    DeviceDescriptionKind = 26,
    DeviceGetDescription = 29,
    DeviceMemoryStats = 34,
    ExecutableDestroy = 40,
    ExecutableNumOutputs = 44,
    ExecutableSerialize = 49,
    LoadedExecutableDestroy = 50,
    LoadedExecutableGetExecutable = 51,
    LoadedExecutableExecute = 55,
    ExecutableDeserializeAndLoad = 56,
    BufferDestroy = 58,
    BufferToHostBuffer = 70,
    BufferReadyEvent = 72,
    ExecutableGetCompiledMemoryStats = 96,
}

/// Calls a function with a struct of these fields, and gives the struct back as the function left it.
///
/// The fields must be those of the header, and what they point to must live as long as the header demands.
macro_rules! call {
    ($api:expr, $function:ident { $($field:ident: $type:ty = $value:expr),* $(,)? }) => {{
        #[repr(C)]
        #[allow(dead_code, reason = "the plugin reads them")]
        struct Fields { $($field: $type),* }
        let (api, fields) = (&$api, Fields { $($field: $value),* });
        // SAFETY: see above.
        unsafe { api.call($crate::pjrt::api::Function::$function, fields) }
    }};
}

/// The start of `PJRT_Api`. Pointers to its functions follow.
#[repr(C)]
struct Header {
    size: usize,
    extension: Raw,
    version_size: usize,
    version_extension: Raw,
    version: [i32; 2],
}

type Entry = unsafe extern "C" fn(*mut c_void) -> Raw;

/// A loaded plugin. It is never unloaded, as its threads outlive everything that it hands out.
#[derive(Clone, Copy)]
pub struct Api {
    functions: &'static [Option<Entry>],
    /// The major and minor version of the interface.
    pub version: [i32; 2],
}

impl Api {
    /// Loads a library for good, so that the plugin finds this copy when it asks for one by name.
    pub fn preload(path: &Path) {
        // SAFETY: it is one of the plugin's own dependencies.
        std::mem::forget(unsafe { libloading::Library::new(path) });
    }

    /// Loads the plugin at `path`, and checks its version.
    pub fn load(path: &Path) -> Result<Self> {
        if is_cut_short(path) == Some(true) {
            return Err(Error::new("the file is cut short"));
        }
        // SAFETY: the user has installed or named this library.
        let library = unsafe { libloading::Library::new(path) }.map_err(Error::new)?;
        let library = Box::leak(Box::new(library));
        // SAFETY: a function of this name has this type.
        let get = unsafe { library.get::<extern "C" fn() -> *const Header>(b"GetPjrtApi") }
            .map_err(|_| Error::new("it is not a PJRT plugin, as it has no `GetPjrtApi`"))?;
        let table = get();
        // SAFETY: all versions start with this header, and the table is static.
        let header = unsafe { table.as_ref() }.ok_or_else(|| Error::new("its `GetPjrtApi` gave nothing"))?;
        let version @ [major, minor] = header.version;
        if major != MAJOR || minor < LEAST_MINOR {
            return Err(Error::new(format!(
                "it has version {major}.{minor} of the PJRT interface, and the engine needs {MAJOR}.{LEAST_MINOR} or a \
                 later {MAJOR}.x"
            )));
        }
        let count = header.size.saturating_sub(size_of::<Header>()) / size_of::<Entry>();
        // SAFETY: the header says how long the table is.
        let api = Self { functions: unsafe { Span(table.add(1).cast(), count).items() }, version };
        call!(api, PluginInitialize {}).map(|_| api)
    }

    /// # Safety
    /// `fields` must be what `function` expects.
    pub unsafe fn call<T>(&self, function: Function, fields: T) -> Result<T> {
        let mut arguments = Extensible::new(fields);
        // SAFETY: the caller vouches for the fields.
        let error = unsafe { self.entry(function)?((&raw mut arguments).cast()) };
        if error == Raw::NULL { Ok(arguments.fields) } else { Err(self.explain(error)?) }
    }

    fn entry(&self, function: Function) -> Result<Entry> {
        let entry = self.functions.get(function as usize).copied().flatten();
        entry.ok_or_else(|| Error::new(format!("the plugin lacks function {} of PJRT", function as usize)))
    }

    /// Turns an error of the plugin into ours, and frees it.
    fn explain(&self, error: Raw) -> Result<Error> {
        #[repr(C)]
        struct About<T>(Raw, T);
        let (mut message, mut code) =
            (Extensible::new(About(error, Span::<u8>::EMPTY)), Extensible::new(About(error, [0i32; 2])));
        // SAFETY: these are the fields of the three functions. What they return is not read, as two return nothing.
        let message = unsafe {
            self.entry(Function::ErrorMessage)?((&raw mut message).cast());
            self.entry(Function::ErrorGetCode)?((&raw mut code).cast());
            let text = message.fields.1.text();
            self.entry(Function::ErrorDestroy)?((&raw mut message).cast());
            text
        };
        // A compiler's message may quote a whole program.
        let message = String::from_iter(message.trim().chars().take(1000));
        Ok(match code.fields.1[0] {
            RESOURCE_EXHAUSTED => Error::too_little_memory(message),
            _ => Error::new(message),
        })
    }
}

/// Whether an ELF file ends before its last table begins, as after a broken download. Loading it would crash.
fn is_cut_short(path: &Path) -> Option<bool> {
    let (mut file, mut header) = (std::fs::File::open(path).ok()?, [0; 48]);
    file.read_exact(&mut header).ok().filter(|()| header.starts_with(b"\x7fELF\x02\x01"))?;
    Some(file.metadata().ok()?.len() < u64::from_le_bytes(*header.last_chunk()?))
}
