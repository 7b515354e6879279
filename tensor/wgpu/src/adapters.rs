//! Finding the adapters, and opening devices on them.

use std::sync::OnceLock;

use engine_backend::gpus::{Adapter, Claimed, Driver, Resources};
use engine_backend::{Error, Result};
use wgpu::{Backend, CooperativeScalarType, DeviceType, Features};

use crate::Gpus;
use crate::kernel::MOST_WORDS;
use crate::queue::Queue;

/// The adapters that Vulkan, Metal and DirectX 12 offer. They are looked for when they are first needed.
#[derive(Default)]
pub struct Wgpu(OnceLock<Vec<wgpu::Adapter>>);

/// Bounds below an adapter's own. They change no result.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The most bytes in one buffer, 8 KiB at least.
    pub buffer_bytes: u64,
    /// The most workgroups along one dimension of a dispatch.
    pub workgroups: u32,
    /// The most bytes in all arrays.
    pub memory: u64,
}

impl Limits {
    /// No bounds but the adapter's.
    pub const NONE: Self = Self { buffer_bytes: u64::MAX, workgroups: u32::MAX, memory: u64::MAX };
}

/// What kernels are written for.
#[derive(Clone, Copy)]
pub(crate) struct Abilities {
    /// The numbers in one buffer: a power of two.
    pub page: usize,
    /// The most buffers in one kernel.
    pub bindings: usize,
    pub workgroups: u32,
    pub is_software: bool,
    pub has_f16: bool,
    pub matrices: Option<Matrices>,
}

/// Instructions that multiply square `f16` matrices and add them up in `f32`.
#[derive(Clone, Copy)]
pub(crate) struct Matrices {
    pub side: usize,
    /// The most threads in the subgroup that runs one.
    pub lanes: usize,
}

impl Abilities {
    fn of(adapter: &wgpu::Adapter, bounds: Limits) -> Self {
        let (limits, features) = (adapter.limits(), adapter.features());
        let bytes =
            limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(bounds.buffer_bytes);
        let info = adapter.get_info();
        // For Metal, wgpu gives the widest of any vendor. With that, half of an Apple GPU's subgroups would idle.
        let is_apple = info.backend == Backend::Metal && info.name.starts_with("Apple");
        let lanes = if is_apple { 32 } else { info.subgroup_max_size };
        let is_usable = |shape: &wgpu::CooperativeMatrixProperties| {
            [shape.n_size, shape.k_size] == [shape.m_size; 2]
                && (shape.ab_type, shape.cr_type) == (CooperativeScalarType::F16, CooperativeScalarType::F32)
                && features.contains(MATRICES)
                && lanes * 8 <= limits.max_compute_invocations_per_workgroup
                && limits.max_compute_workgroup_storage_size >= 32 << 10
        };
        let shapes = adapter.cooperative_matrix_properties().into_iter().filter(is_usable);
        let side = shapes.map(|shape| shape.m_size as usize).max();
        Self {
            // Kernels count numbers in 32 bits, from the start of a page.
            page: (1 << (bytes / 4).ilog2()).min(1 << 29),
            bindings: limits.max_storage_buffers_per_shader_stage as usize,
            workgroups: limits.max_compute_workgroups_per_dimension.min(bounds.workgroups),
            is_software: info.device_type == DeviceType::Cpu,
            has_f16: features.contains(Features::SHADER_F16),
            matrices: side.map(|side| Matrices { side, lanes: lanes as usize }),
        }
    }
}

const MATRICES: Features =
    Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SUBGROUP).union(Features::SHADER_F16);

/// A card is listed once for each driver file that serves it.
fn is_same_card(a: &wgpu::AdapterInfo, b: &wgpu::AdapterInfo) -> bool {
    !a.device_pci_bus_id.is_empty() && a.device_pci_bus_id == b.device_pci_bus_id
}

impl Wgpu {
    fn all(&self) -> &[wgpu::Adapter] {
        self.0.get_or_init(|| {
            let mut settings = wgpu::InstanceDescriptor::new_without_display_handle();
            settings.flags = wgpu::InstanceFlags::empty();
            // Past its budget, a driver may move buffers to the host's memory and crawl.
            settings.memory_budget_thresholds.for_resource_creation = Some(97);
            // Without DXC, DirectX would fall back on FXC, which is too old for these kernels.
            settings.backend_options.dx12.shader_compiler = wgpu::Dx12Compiler::default_dynamic_dxc();
            let instance = wgpu::Instance::new(settings.with_env());
            let mut found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
            found.retain(|adapter| {
                adapter.features().contains(Features::IMMEDIATES)
                    && adapter.limits().max_immediate_size as usize >= MOST_WORDS * 4
            });
            // On Windows both APIs offer the same cards.
            let is_vulkan_card = |info: wgpu::AdapterInfo| {
                info.backend == Backend::Vulkan && info.device_type != DeviceType::Cpu
            };
            if found.iter().map(wgpu::Adapter::get_info).any(is_vulkan_card) {
                found.retain(|adapter| adapter.get_info().backend != Backend::Dx12);
            }
            // Like cards come in the order of the bus, in which CUDA and Slurm count them too.
            found.sort_by_key(|adapter| {
                let wgpu::AdapterInfo { device_type, device_pci_bus_id, .. } = adapter.get_info();
                (device_type != DeviceType::DiscreteGpu, device_type == DeviceType::Cpu, device_pci_bus_id)
            });
            found.dedup_by(|a, b| is_same_card(&a.get_info(), &b.get_info()));
            found
        })
    }

    /// A back end with a logical device on the adapter at each of these positions, which keeps to `limits`.
    pub fn open_within(&self, adapters: &[usize], limits: Limits, cores: usize) -> Result<Gpus> {
        let queues = adapters.iter().map(|&adapter| self.queue(adapter, limits)).collect::<Result<_>>()?;
        let Adapter { name, driver, .. } = &self.adapters()[adapters[0]];
        Gpus::new(queues, format!("{name} on {driver}"), cores)
    }

    fn queue(&self, adapter: usize, limits: Limits) -> Result<Queue> {
        let adapter = &self.all()[adapter];
        let (abilities, name) = (Abilities::of(adapter, limits), adapter.get_info().name);
        let mut settings = wgpu::DeviceDescriptor {
            required_features: Features::IMMEDIATES | (adapter.features() & Features::SHADER_F16),
            required_limits: adapter.limits(),
            ..Default::default()
        };
        if abilities.matrices.is_some() {
            settings.required_features |= MATRICES;
            #[allow(unsafe_code)]
            // SAFETY: the one kernel with matrix instructions loads and stores whole, aligned tiles of its
            // own workgroup memory, with all threads of a subgroup.
            let consent = unsafe { wgpu::ExperimentalFeatures::enabled() };
            settings.experimental_features = consent;
        }
        let (device, queue) = pollster::block_on(adapter.request_device(&settings))
            .map_err(|error| Error::new(format!("cannot open the GPU `{name}`: {error}")))?;
        Queue::new(device, queue, name, abilities, limits.memory)
    }
}

impl Driver for Wgpu {
    fn adapters(&self) -> Vec<Adapter> {
        let describe = |adapter: &wgpu::Adapter| {
            let (info, abilities) = (adapter.get_info(), Abilities::of(adapter, Limits::NONE));
            Adapter {
                name: info.name,
                driver: format!("{:?} {} {}", info.backend, info.driver, info.driver_info).trim().to_owned(),
                is_software: abilities.is_software,
                has_f16: abilities.has_f16,
                has_matrices: abilities.matrices.is_some(),
                buffer_bytes: abilities.page as u64 * 4,
            }
        };
        self.all().iter().map(describe).collect()
    }

    fn open(&self, gpus: Claimed, resources: Resources) -> Result<Box<dyn engine_backend::Backend>> {
        let limits = Limits { memory: resources.memory.unwrap_or(u64::MAX), ..Limits::NONE };
        Ok(Box::new(self.open_within(&gpus.adapters, limits, resources.cores)?.holding(gpus)))
    }
}
