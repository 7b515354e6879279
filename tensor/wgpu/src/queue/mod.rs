//! Recording and submitting work, and noticing failure.

mod transfer;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Arc, OnceLock};

pub use self::transfer::Receipt;
use crate::memory::Allocation;
use engine_backend::{Error, Result};
use wgpu::PollType;

use self::transfer::Delivery;
use crate::adapters::Abilities;
use crate::kernel::{ALARM, Kernel, MOST_WORDS};
use crate::memory::Memory;
use crate::shaders::Shaders;

const LOSS_HINT: &str = "run the same command again; training continues from its last checkpoint. If it recurs, \
                         use a smaller `batch_size`, as a driver may end work that takes seconds";

/// A kernel that is ready to be launched.
pub struct Dispatch {
    pipeline: wgpu::ComputePipeline,
    /// The region and the page of each buffer.
    pages: Vec<(usize, usize)>,
    words: [u32; MOST_WORDS],
    workgroups: [u32; 2],
}

pub struct Queue {
    pub abilities: Abilities,
    pub memory: Memory,
    pub device: wgpu::Device,
    queue: wgpu::Queue,
    name: String,
    shaders: Shaders,
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    /// The arrays in the work that has not been submitted.
    in_use: BTreeSet<Allocation>,
    /// The numbers written since the last wait, whose staging buffers may still be held.
    staged: usize,
    submissions: u64,
    deliveries: BTreeMap<u64, Delivery>,
    receipts: u64,
    spare_buffers: Vec<wgpu::Buffer>,
    /// One number, which kernels set if their loops were cut short. Only software adapters have it.
    alarm: Option<Allocation>,
    /// The first thing that went wrong.
    failure: Arc<OnceLock<String>>,
    /// Why the device was lost, which explains any other failure.
    loss: Arc<OnceLock<String>>,
}

impl Queue {
    pub fn new(
        device: wgpu::Device,
        queue: wgpu::Queue,
        name: String,
        abilities: Abilities,
        memory: u64,
    ) -> Result<Self> {
        let [failure, loss] = [(); 2].map(|()| Arc::new(OnceLock::new()));
        let [on_failure, on_loss] = [&failure, &loss].map(Arc::clone);
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| _ = on_failure.set(error.to_string())));
        device.set_device_lost_callback(move |reason, message| {
            _ = on_loss.set(if message.is_empty() { format!("{reason:?}").to_lowercase() } else { message });
        });
        let mut queue = Self {
            abilities,
            memory: Memory::new(device.clone(), abilities.page, memory),
            shaders: Shaders::new(device.clone()),
            device,
            queue,
            name,
            pass: None,
            encoder: None,
            in_use: BTreeSet::new(),
            staged: 0,
            submissions: 0,
            deliveries: BTreeMap::new(),
            receipts: 0,
            spare_buffers: Vec::new(),
            alarm: None,
            failure,
            loss,
        };
        queue.alarm = abilities.is_software.then(|| queue.allocate(1)).transpose()?;
        Ok(queue)
    }

    /// Fails if anything has, since the device was opened.
    fn check(&self) -> Result<()> {
        if self.failure.get().is_some() {
            // A loss is told only to those who poll.
            self.poll(PollType::wait_indefinitely());
        }
        match (self.loss.get(), self.failure.get()) {
            (Some(cause), _) => {
                Err(Error::new(format!("the GPU `{}` was lost: {cause}", self.name)).hint(LOSS_HINT))
            }
            (None, Some(cause)) => Err(Error::new(format!("the GPU `{}` failed: {cause}", self.name))),
            (None, None) => Ok(()),
        }
    }

    fn fail(&self, cause: impl Display) {
        _ = self.failure.set(cause.to_string());
    }

    /// `Device::poll` would panic if the device is lost.
    fn poll(&self, kind: PollType) {
        let core = self.device.as_core().expect("there is no web back end");
        let kind = kind.map_index(|_| unreachable!("no submission is named"));
        core.poll(kind).err().into_iter().for_each(|error| self.fail(error));
    }

    pub fn allocate(&mut self, len: usize) -> Result<Allocation> {
        let array = self.memory.allocate(len);
        self.check()?;
        array.map_err(|error| error.context(format!("the GPU `{}` has too little memory", self.name)))
    }

    /// A new array with these words.
    pub fn upload(&mut self, words: &[u32]) -> Result<Allocation> {
        let array = self.allocate(words.len())?;
        self.write(array, 0, bytemuck::cast_slice(words)).map(|()| array)
    }

    /// Makes `array` at least `len` long. If it has to grow, its contents are lost.
    pub fn fit(&mut self, array: &mut Allocation, len: usize) -> Result<()> {
        if self.memory.len(*array) < len {
            self.shaders.release(*array);
            self.memory.free(*array);
            self.wait()?;
            *array = self.allocate(len)?;
        }
        Ok(())
    }

    /// Compiles a kernel that this many workgroups run.
    pub fn compile(&mut self, kernel: Kernel, workgroups: usize) -> Result<Dispatch> {
        let (source, pages, words) = kernel.finish(workgroups, self.alarm.is_some());
        let across = workgroups.min(self.abilities.workgroups as usize);
        let down = workgroups.div_ceil(across);
        if pages.len() > self.abilities.bindings || down > self.abilities.workgroups as usize {
            let error = Error::new(format!("it is too large for the GPU `{}`", self.name));
            return Err(error.hint("use a smaller `batch_size`, in training with a larger `grad_accum`"));
        }
        let pipeline = self.shaders.compile(source, pages.len()).map_err(Error::new)?;
        self.check().map(|()| Dispatch { pipeline, pages, words, workgroups: [across as u32, down as u32] })
    }

    /// Records a kernel, whose regions are `arrays`.
    pub fn launch(&mut self, dispatch: &Dispatch, arrays: &[Allocation]) {
        let array = |region| self.alarm.filter(|_| region == ALARM).unwrap_or_else(|| arrays[region]);
        let pages = Vec::from_iter(dispatch.pages.iter().map(|&(region, page)| (array(region), page)));
        self.in_use.extend(pages.iter().map(|(array, _)| *array));
        let mut pass = match self.pass.take() {
            Some(pass) => pass,
            None => self.encoder().begin_compute_pass(&Default::default()).forget_lifetime(),
        };
        pass.set_pipeline(&dispatch.pipeline);
        pass.set_bind_group(0, self.shaders.bind(&pages, &self.memory), &[]);
        pass.set_immediates(0, bytemuck::cast_slice(&dispatch.words));
        pass.dispatch_workgroups(dispatch.workgroups[0], dispatch.workgroups[1], 1);
        self.pass = Some(pass);
    }

    /// Ends the open pass, if there is one.
    fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.pass = None;
        self.encoder.get_or_insert_with(|| self.device.create_command_encoder(&Default::default()))
    }

    pub fn submit(&mut self) -> Result<()> {
        self.pass = None;
        self.queue.submit(self.encoder.take().map(wgpu::CommandEncoder::finish));
        self.in_use.clear();
        self.submissions += 1;
        self.check()
    }

    /// Waits until all that was asked for is done.
    pub fn wait(&mut self) -> Result<()> {
        self.submit()?;
        self.poll(PollType::wait_indefinitely());
        self.staged = 0;
        self.check()
    }
}
