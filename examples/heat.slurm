#!/usr/bin/env bash
#SBATCH --nodes=5
#SBATCH --ntasks-per-node=1
#SBATCH --time=1:00:00
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#
# sbatch heat.slurm STEPS [MILLISECONDS]
#
# Runs heat on four nodes, with one spare. --no-kill keeps the allocation when a node dies, and exec
# lets Slurm's signals reach railyard. heat and railyard are on PATH.
exec railyard run --spares 1 --clean -- heat "$@"
