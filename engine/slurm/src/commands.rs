//! Calling Slurm's commands.

use std::io::ErrorKind;
use std::process::{Command, Stdio};

use engine_core::{Error, Result};

/// Of the variables that start with `SLURM_`, those that users set to reach and use their cluster.
const SETTINGS: [&str; 4] = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MPI_TYPE"];
/// The starts of the variables that would change which jobs a command means, or what it answers.
const MEDDLING: [&str; 5] =
    ["SQUEUE_", "SCANCEL_", "SBATCH_ARRAY_INX", "SBATCH_CLUSTERS", "SLURM_TIME_FORMAT"];

/// One of Slurm's commands, without the variables that would change what it means.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    let is_in_job = std::env::var_os("SLURM_JOB_ID").is_some();
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let meddles = name == "SBATCH_WAIT" || MEDDLING.iter().any(|prefix| name.starts_with(prefix));
        // New jobs would inherit the description of the job that we are in, and take it for their own.
        let is_of_launcher =
            ["SLURM_", "PMI_", "OMPI_COMM_WORLD_"].iter().any(|prefix| name.starts_with(prefix));
        let describes_job = is_in_job && is_of_launcher && !SETTINGS.contains(&name.as_str());
        if meddles || describes_job {
            command.env_remove(name);
        }
    }
    command.envs(cluster().map(|name| ("SLURM_CLUSTERS", name)));
    // Ctrl-C must not cut off an `sbatch` whose job would then be unknown.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command
}

/// The cluster that the user has chosen. Only `sbatch` reads the second variable, and all commands must agree.
fn cluster() -> Option<String> {
    let read = |variable| std::env::var(variable).ok().filter(|name| !name.is_empty());
    read("SLURM_CLUSTERS").or_else(|| read("SBATCH_CLUSTERS"))
}

/// Refuses a choice of several clusters: a job's number means something on one only.
pub fn check_cluster() -> Result<()> {
    match cluster().filter(|names| names.contains(',') || names == "all") {
        Some(names) => Err(Error::new(format!("the jobs must all go to one cluster, not to `{names}`"))
            .hint("name one in SLURM_CLUSTERS")),
        None => Ok(()),
    }
}

/// What a command prints. If it fails, the error is in its own words.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::new(format!("Slurm's `{program}` is not on the PATH"))
            .hint("submit from a login node of the cluster, or leave out `--executor slurm`"),
        _ => Error::from(error).context(format!("cannot start `{program}`")),
    })?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    Err(Error::new(if lines.is_empty() {
        format!("`{program}` ended with {}", output.status)
    } else {
        lines.join("; ")
    }))
}

/// The most tasks in a job array. It is 0 where there are no arrays.
pub fn array_limit() -> Result<usize> {
    let config = output(command("scontrol").args(["show", "config"]))?;
    let settings =
        config.lines().filter_map(|line| line.split_once('=')).map(|(name, value)| (name.trim(), value));
    let limits = settings.filter_map(|(name, value)| match name {
        "MaxArraySize" => Some(value),
        "SchedulerParameters" => value.trim().split(',').find_map(|it| it.strip_prefix("max_array_tasks=")),
        _ => None,
    });
    Ok(limits.filter_map(|limit| limit.trim().parse().ok()).min().unwrap_or(0))
}
