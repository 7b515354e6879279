//! Compiled kernels and their bindings, each made once.

use std::collections::HashMap;

use crate::memory::Allocation;

use crate::kernel::MOST_WORDS;
use crate::memory::Memory;

pub struct Shaders {
    device: wgpu::Device,
    /// By the number of buffers.
    layouts: HashMap<usize, (wgpu::BindGroupLayout, wgpu::PipelineLayout)>,
    /// By their source.
    pipelines: HashMap<String, wgpu::ComputePipeline>,
    /// By the array and page of each buffer.
    bindings: HashMap<Vec<(Allocation, usize)>, wgpu::BindGroup>,
}

impl Shaders {
    pub fn new(device: wgpu::Device) -> Self {
        Self { device, layouts: HashMap::new(), pipelines: HashMap::new(), bindings: HashMap::new() }
    }

    /// The error is what the compiler says.
    pub fn compile(&mut self, source: String, buffers: usize) -> Result<wgpu::ComputePipeline, String> {
        if let Some(known) = self.pipelines.get(&source) {
            return Ok(known.clone());
        }
        let text =
            wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl((&source).into()) };
        #[allow(unsafe_code)]
        // SAFETY: the graph has checked the shapes, kernels check the indices that come from data, and sizes
        // bound their loops. The checks left out would keep drivers from unrolling those.
        let module =
            unsafe { self.device.create_shader_module_trusted(text, wgpu::ShaderRuntimeChecks::unchecked()) };
        let mut messages = pollster::block_on(module.get_compilation_info()).messages.into_iter();
        if let Some(error) =
            messages.find(|message| message.message_type == wgpu::CompilationMessageType::Error)
        {
            return Err(error.message);
        }
        let layout = self.layout(buffers).1.clone();
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&layout),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Ok(self.pipelines.entry(source).or_insert(pipeline).clone())
    }

    pub fn bind(&mut self, pages: &[(Allocation, usize)], memory: &Memory) -> &wgpu::BindGroup {
        if !self.bindings.contains_key(pages) {
            let entry = |(binding, &(array, page))| wgpu::BindGroupEntry {
                binding,
                resource: memory.page(array, page).as_entire_binding(),
            };
            let (entries, layout) =
                (Vec::from_iter((0..).zip(pages).map(entry)), self.layout(pages.len()).0.clone());
            let settings = wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries };
            self.bindings.insert(pages.to_vec(), self.device.create_bind_group(&settings));
        }
        &self.bindings[pages]
    }

    /// Drops the bindings that keep an array alive.
    pub fn release(&mut self, array: Allocation) {
        self.bindings.retain(|pages, _| pages.iter().all(|(bound, _)| *bound != array));
    }

    /// A buffer cannot be bound for reading and for writing at once, so all are bound for both.
    fn layout(&mut self, buffers: usize) -> &(wgpu::BindGroupLayout, wgpu::PipelineLayout) {
        self.layouts.entry(buffers).or_insert_with(|| {
            let entry = |binding| wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer {
                    ty: wgpu::BufferBindingType::Storage { read_only: false },
                    has_dynamic_offset: false,
                    min_binding_size: wgpu::BufferSize::new(4),
                },
                count: None,
            };
            let entries = Vec::from_iter((0..buffers as u32).map(entry));
            let group = self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                label: None,
                entries: &entries,
            });
            let pipeline = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label: None,
                bind_group_layouts: &[Some(&group)],
                immediate_size: MOST_WORDS as u32 * 4,
            });
            (group, pipeline)
        })
    }
}
