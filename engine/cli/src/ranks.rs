//! A process that `mpirun` or `srun` has started as one of several.

use std::process::ExitCode;

use engine_core::{Error, Launch, World};

use crate::failure::{Failure, Outcome};

/// How to get a binary that can use several ranks.
pub(crate) const HOW_TO_BUILD: &str = "build it with `cargo install --path engine/cli --features mpi`";

/// Calls `lead` in a lone process or on rank 0, and `follow` on the other ranks.
pub(crate) fn take_role<Call>(
    call: Call,
    lead: impl FnOnce(Call, Option<World>) -> Outcome,
    follow: impl FnOnce(Call, &World) -> Outcome,
) -> Outcome {
    let Some(launch) = Launch::of_this_process() else { return lead(call, None) };
    let outcome = connect(launch, |world| {
        if !world.is_leader() {
            return follow(call, &world);
        }
        let outcome = lead(call, Some(world.clone()));
        world.dismiss();
        outcome
    });
    // One message is enough. A rank that failed first could also have the leader ended before it has spoken.
    outcome.unwrap_or_else(
        |error| if launch.rank == 0 { Err(Failure::from(error)) } else { Ok(ExitCode::SUCCESS) },
    )
}

#[cfg(feature = "mpi")]
fn connect(launch: Launch, work: impl FnOnce(World) -> Outcome) -> Result<Outcome, Error> {
    let connected = engine_mpi::with_transport(|transport| {
        if transport.count() == launch.count {
            return Ok(work(World::new(transport)));
        }
        let error =
            Error::new(format!("{}, but MPI connects only {}", started_as(launch), transport.count()));
        Err(error.hint(format!(
            "use `srun --mpi=pmix`, or the `mpirun` of the library that the engine was built with; {}",
            how_to_run_alone(launch)
        )))
    });
    connected.unwrap_or_else(|| Err(Error::new("this MPI library does not offer MPI_THREAD_SERIALIZED")))
}

#[cfg(not(feature = "mpi"))]
fn connect(launch: Launch, _: impl FnOnce(World) -> Outcome) -> Result<Outcome, Error> {
    let error = Error::new(format!("{}, but was built without MPI", started_as(launch)));
    Err(error.hint(format!("{HOW_TO_BUILD}; {}", how_to_run_alone(launch))))
}

fn started_as(Launch { count, variable, .. }: Launch) -> String {
    format!("the engine was started as {count} ranks (says {variable})")
}

/// The shell of `srun --pty` with several tasks looks like a rank, too.
fn how_to_run_alone(Launch { variable, .. }: Launch) -> String {
    format!("to run it as one process, which uses all of its cores, unset {variable}")
}
