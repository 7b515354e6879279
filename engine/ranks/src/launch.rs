//! Noticing that this process is one of several, without the help of MPI.

/// The variables in which Open MPI, MPICH's family and `srun` give the rank and the count. `mpirun` comes
/// first, as it may itself use `srun`. `SLURM_NTASKS` would not do: a batch script has it, and runs once.
const VARIABLES: [[&str; 2]; 3] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];

/// What a launcher has told this process.
#[derive(Clone, Copy)]
pub struct Launch {
    /// Its number.
    pub rank: usize,
    /// The number of processes, which is above 1.
    pub count: usize,
    /// The environment variable that holds the count.
    pub variable: &'static str,
}

impl Launch {
    /// `None` if this process was started alone.
    pub fn of_this_process() -> Option<Self> {
        let number = |name| std::env::var(name).ok()?.parse().ok();
        let told = |[rank, variable]: [&'static str; 2]| {
            Some(Self { rank: number(rank)?, count: number(variable)?, variable })
        };
        VARIABLES.into_iter().find_map(told).filter(|launch| launch.count > 1)
    }
}
