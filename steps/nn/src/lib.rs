//! Models as graphs of operations, differentiated and planned once per batch shape.
//!
//! A [`Graph`] says what is computed. [`Parameters`] lays its weights out in one flat array. A [`Plan`]
//! adds the backward pass, fuses what it can and gives every value a place in an [`Arena`], after which
//! running it allocates nothing. Images are channels-last throughout.
//!
//! ```
//! use engine_nn::kernels::{Buffer, InstructionSet, Team};
//! use engine_nn::{Arena, Graph, Key, Linear, Mode, Parameters, Plan, Shard};
//!
//! let mut graph = Graph::new(Mode::training());
//! let (x, y) = (graph.input(&[2, 3]), graph.input(&[2, 1]));
//! let guess = graph.linear("fit", x, Linear::new(1))?;
//! let errors = graph.squared_error(guess, y)?;
//!
//! let parameters = Parameters::of([&graph])?;
//! let plan = Plan::training(graph, &parameters, errors, &[errors])?;
//! let (weights, mut gradient) = (parameters.initial(Key::new(42)), Buffer::zeros(parameters.flat_len()));
//!
//! let (team, mut arena) = (Team::solo(InstructionSet::best()), Arena::default());
//! plan.input(&mut arena, x).copy_from_slice(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
//! plan.input(&mut arena, y).copy_from_slice(&[1.0, 0.0]);
//! plan.run(&team, &mut arena, &weights, &mut gradient, Shard::whole(Key::new(0)));
//! assert_eq!(plan.output(&arena, errors).len(), 2);
//! assert_eq!(parameters.find("fit.weight").unwrap().export(&gradient).len(), 3);
//! # Ok::<(), engine_nn::GraphError>(())
//! ```

mod autodiff;
pub mod description;
mod graph;
pub mod models;
mod operation;
mod ops;
mod parameters;
mod plan;
pub mod sharding;
mod storage;
mod trace;

pub use description::Description;
pub use engine_kernels as kernels;
pub use engine_random::Key;
pub use graph::{Graph, GraphError, Mode, Result, Value};
pub use operation::{Backward, Call, Fusion, Gradients, Operation, Rows, Shard};
pub use ops::*;
pub use parameters::{Init, Parameter, Parameters, Role};
pub use plan::{Allocator, Arena, Entry, Executed, Home, Listing, Memo, Plan};
pub use storage::Storage;
pub use trace::{Expression, Symbol, Term};
