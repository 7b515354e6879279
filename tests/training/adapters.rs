//! Which states runs on different GPUs share. The GPUs here compute nothing; `tests/gpu` has real ones.

use std::sync::Mutex;

use engine_backend::gpus::{self, Adapter, Claimed, Driver, Resources};
use engine_backend::{
    Array, ArrayRef, Backend, Executable, Gradient, Handle, Result, State, Step, Ticket, Work,
};
use engine_nn::Program;

use super::plugins::run_on_table;
use super::*;

/// The model of the machine's only GPU.
static MODEL: Mutex<&str> = Mutex::new("");

struct Idle(&'static str);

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
    fn open(&self, _: Claimed, _: Resources) -> Result<Box<dyn Backend>> {
        Ok(Box::new(Idle(*MODEL.lock().unwrap())))
    }
}

impl Backend for Idle {
    fn hardware(&self) -> Option<&str> {
        Some(self.0)
    }
    fn width(&self) -> usize {
        1
    }
    fn lookahead(&self) -> usize {
        3
    }
    fn compile(&mut self, _: &Program) -> Result<Executable> {
        Ok(Executable(0))
    }
    fn discard(&mut self, _: Executable) {}
    fn upload(&mut self, _: &[f32], _: Option<Handle>) -> Result<Handle> {
        Ok(Handle(0))
    }
    fn download(&mut self, _: &mut Array) -> Result<()> {
        Ok(())
    }
    fn read(&mut self, _: ArrayRef, _: &mut [f32]) -> Result<()> {
        Ok(())
    }
    fn evaluate(&mut self, _: ArrayRef, _: &dyn Work) -> Result<Ticket> {
        Ok(Ticket(0))
    }
    fn differentiate(&mut self, _: ArrayRef, _: &dyn Work) -> Result<(Gradient, Ticket)> {
        Ok((Gradient { of: Executable(0), shards: 1 }, Ticket(0)))
    }
    fn collect(&mut self, _: Ticket, _: &dyn Work) -> Result<()> {
        Ok(())
    }
    fn apply(&mut self, state: State, _: Gradient, _: &Step) -> Result<(State, Ticket)> {
        Ok((state, Ticket(0)))
    }
    fn norms(&mut self, _: Ticket, _: &mut [f64]) -> Result<bool> {
        Ok(true)
    }
    fn blend(&mut self, _: &mut Array, _: ArrayRef, _: f32) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_run_that_changed_its_gpu_resumes_and_leaves_nothing_to_longer_ones() {
    gpus::install(Idle(""));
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
