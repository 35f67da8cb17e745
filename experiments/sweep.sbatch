#!/bin/bash
# One sweep over the tasks of a Slurm job, each with a GPU of its own. See docs/clusters.md.
#   sbatch sweep.sbatch FILE.ini [--set NAME=VALUE]...
#SBATCH --job-name=specsim
#SBATCH --ntasks=4
#SBATCH --gpus-per-task=1
#SBATCH --cpus-per-task=4
#SBATCH --time=1:00:00

export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
# A rank that fails must not take the others with it.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=0 specsim run "$@"
