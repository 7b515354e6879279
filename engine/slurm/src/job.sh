#!/bin/sh
# job.sh LABEL FOLDER COMMAND...: whatever a user wrote comes as an argument, so no shell ever parses it.
export ENGINE_SLURM_JOB="$1"
cd "$2" || exit
shift 2
[ "${SLURM_MEM_PER_NODE:-0}" = 0 ] || export ENGINE_MEMORY="${SLURM_MEM_PER_NODE}MiB"
[ "$1" = srun ] || exec "$@"

# Slurm 22.05 does not pass the job's cores on to srun.
export SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}" SLURM_MPI_TYPE="${SLURM_MPI_TYPE:-pmix}"
# Where a site sets this to NONE, the ranks would not learn which job they are.
export SLURM_EXPORT_ENV=ALL
# The job must outlive SIGTERM for as long as the ranks take to save.
trap : TERM
"$@"
