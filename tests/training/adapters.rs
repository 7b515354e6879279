//! Which states runs on different GPUs share. The GPUs here compute nothing; `tests/gpu` has real ones.

use std::ops::Range;
use std::sync::Mutex;

use engine_core::Result;
use engine_train::gpu::{
    self, Adapter, Array, Driver, Gauge, Gpu, Loaded, Ranges, Receipt, Run, Span, Sweep,
};
use engine_train::nn::{self, Plan, Precision};

use super::plugins::run_on_table;
use super::*;

/// The model of the machine's only GPU.
static MODEL: Mutex<&str> = Mutex::new("");

struct Idle;

impl Driver for Idle {
    fn adapters(&self) -> Vec<Adapter> {
        let (name, driver) = (MODEL.lock().unwrap().to_string(), String::new());
        vec![Adapter {
            name,
            driver,
            is_software: false,
            has_f16: false,
            has_matrices: false,
            buffer_bytes: 0,
        }]
    }
    fn open(&self, _: usize) -> Result<Box<dyn Gpu>> {
        Ok(Box::new(Idle))
    }
}

impl Gpu for Idle {
    fn allocate(&mut self, _: usize) -> Result<Array> {
        Ok(Array(0))
    }
    fn allocate_table(&mut self, _: usize) -> Option<Array> {
        None
    }
    fn write(&mut self, _: Array, _: usize, _: &[f32]) -> Result<()> {
        Ok(())
    }
    fn read(&mut self, _: Array, _: usize, _: &mut [f32]) -> Result<()> {
        Ok(())
    }
    fn fetch(&mut self, _: &[Span]) -> Result<Receipt> {
        Ok(Receipt(0))
    }
    fn collect(&mut self, _: Receipt) -> Result<Vec<f32>> {
        Ok(Vec::new())
    }
    fn submit(&mut self) -> Result<()> {
        Ok(())
    }
    fn load(&mut self, _: &Plan, _: Precision) -> Result<Loaded> {
        Ok(Loaded(0))
    }
    fn run(&mut self, _: Loaded, _: Run) -> Result<()> {
        Ok(())
    }
    fn output(&self, _: Loaded, _: nn::Value) -> Span {
        (Array(0), 0..0)
    }
    fn divide(&mut self, _: &[Range<usize>]) -> Result<Ranges> {
        Ok(Ranges(0))
    }
    fn measure(&mut self, _: Ranges, _: Array, _: Option<Gauge>) -> Result<Span> {
        Ok((Array(0), 0..0))
    }
    fn sweep(&mut self, _: Ranges, _: &Sweep) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_run_that_changed_its_gpu_resumes_and_leaves_nothing_to_longer_ones() {
    gpu::install(Idle);
    let sandbox = with_table();
    let updates_run = |model, length: u64, crash: u64| {
        *MODEL.lock().unwrap() = model;
        let breaker = json!({"type": "breaker", "after": crash});
        let step =
            json!({"device": "gpu", "train_steps": length, "checkpoint_every": 3, "callbacks": breaker});
        run_on_table(&sandbox, train(step)).updates_run
    };
    assert_eq!([updates_run("old", 10, 4), updates_run("new", 10, 7), updates_run("new", 10, 0)], [4, 4, 4]);
    assert_eq!([updates_run("new", 12, 0), updates_run("new", 15, 0)], [12, 3]);
}
