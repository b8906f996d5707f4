#!/usr/bin/env bash
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#
# sbatch heat.slurm STEPS [MILLISECONDS]
#
# Runs heat until it has done its steps. If it fails, is preempted or runs short of time, this
# rescues its cache and requeues the job, which restarts from there. heat and railyard are on PATH.
set -u

export SCR_PREFIX=${SCR_PREFIX:-$PWD/run}
export SCR_CACHE_BASE=${SCR_CACHE_BASE:-/dev/shm}
container=${RAILYARD_CONTAINER:-$SCR_PREFIX}
most_restarts=10
mkdir -p "$SCR_PREFIX" || exit

# USR1 warns of the end. TERM is the end: the job was cancelled, or Slurm requeues it by itself.
ending=
trap : USR1
trap 'ending=yes' TERM

# In the background, so that a signal cuts the wait short.
mpiexec heat "$@" &
application=$!
wait $application
status=$?
((status == 0)) && exit
kill $application 2>/dev/null && wait $application

# Slurm starts no step in a job that is ending. Status 6 means that an older checkpoint stands in.
scavenge() { railyard scavenge "$SCR_CACHE_BASE" "$container" --deadline 4m --clean "$@"; }
scavenge --launcher srun || (($? == 6)) || scavenge --launcher ssh

if ((status == 3)) && [[ $(railyard halt "$container" --list) != 'no halt is set' ]]; then
  echo "halted on request"
elif [[ ! $ending ]] && ((${SLURM_RESTART_COUNT:-0} < most_restarts)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
