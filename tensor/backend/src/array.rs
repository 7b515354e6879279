//! Flat arrays that live on a device, with a copy on the host.

use engine_kernels::Buffer;

/// Names a device's copy of an array. It lasts as long as the back end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Handle(pub usize);

/// Numbers in the layout of a model's parameters. The CPU works on the host's copy itself.
#[derive(Default)]
pub struct Array {
    /// The host's copy.
    pub host: Buffer,
    /// The device's.
    pub handle: Handle,
    /// Whether the host's is behind, until it is [downloaded](crate::Backend::download).
    pub is_stale: bool,
}

impl Array {
    /// Numbers that no device has been given yet.
    pub fn on_host(host: Buffer) -> Self {
        Self { host, ..Self::default() }
    }

    /// For reading.
    pub fn borrow(&self) -> ArrayRef<'_> {
        ArrayRef { host: &self.host, handle: self.handle }
    }
}

/// An array that is only read.
#[derive(Clone, Copy)]
pub struct ArrayRef<'a> {
    /// The host's copy.
    pub host: &'a [f32],
    /// The device's.
    pub handle: Handle,
}

/// What an update changes.
#[derive(Default)]
pub struct State {
    /// The weights.
    pub weights: Array,
    /// The arrays that the optimizers keep beside them.
    pub moments: Vec<Array>,
}

impl State {
    /// The device's copies: the weights, and then each moment.
    pub fn handles(&self) -> Vec<Handle> {
        [&self.weights].into_iter().chain(&self.moments).map(|array| array.handle).collect()
    }
}
