#!/usr/bin/env bash
# Submits a sweep, leaderboard or paper as an array of N tasks, and a job that then writes the results:
#
#   launch/slurm_array.sh 8 --gpus-per-node=1 -- reproduce --paper parnet --budget paper
#
# What stands before `--` goes to sbatch. See docs/devices.md.
set -euo pipefail

tasks=${1:-} options=()
while shift && [[ ${1:---} != -- ]]; do
  options+=("$1")
done
if [[ ! $tasks =~ ^[1-9][0-9]*$ || ! ${2:-} =~ ^(sweep|leaderboard|reproduce)$ ]]; then
  echo "usage: $0 TASKS [SBATCH_OPTION ...] -- sweep|leaderboard|reproduce FLAG ..." >&2
  exit 2
fi
shift
job=("${options[@]}" "$(dirname "$0")/slurm.sbatch" "$@")

array=$(sbatch --parsable --array="1-$tasks" "${job[@]}")
array=${array%%;*} # A cluster's name may follow.
# `afterany`, since the last job also trains whatever a task has left.
last=$(sbatch --parsable --dependency="afterany:$array" "${job[@]}")
echo "Array $array trains the shards; job ${last%%;*} then writes the results."
