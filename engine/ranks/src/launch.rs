//! Noticing that this process is one of several, without the help of MPI.

/// The variables in which Open MPI, MPICH's family and `srun` give the rank, the count and the rank on its host.
/// `mpirun` comes first, as it may itself use `srun`. `SLURM_NTASKS` would not do: a batch script has it, and runs once.
const VARIABLES: [[&str; 3]; 3] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"],
];

/// What a launcher has told this process.
#[derive(Clone, Copy)]
pub struct Launch {
    /// Its number.
    pub rank: usize,
    /// Its number among those on its host.
    pub local_rank: usize,
    /// The number of processes, which is above 1.
    pub count: usize,
    /// The environment variable that holds the count.
    pub variable: &'static str,
}

impl Launch {
    /// `None` if this process was started alone.
    pub fn of_this_process() -> Option<Self> {
        let number = |name| std::env::var(name).ok()?.parse().ok();
        let told = |[rank, variable, local]: [&'static str; 3]| {
            Some(Self {
                rank: number(rank)?,
                local_rank: number(local).unwrap_or(0),
                count: number(variable)?,
                variable,
            })
        };
        VARIABLES.into_iter().find_map(told).filter(|launch| launch.count > 1)
    }
}
