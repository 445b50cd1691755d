#!/usr/bin/env bash
# Any deck on GPUs, one rank for each:  sbatch --ntasks=8 jobs/gpu.slurm DECK [section.key=value ...]
# NVRTC and cuBLAS must be on the library path, for instance by `module load cuda`. See doc/devices.md.
#SBATCH --job-name=mfp_hpc-gpu
#SBATCH --ntasks=1 --gpus-per-task=1 --time=12:00:00
#SBATCH --signal=B:USR1@300 --requeue --open-mode=append
set -euo pipefail
# shellcheck source=jobs/common.sh
source "${MFP_JOBS:-jobs}/common.sh"

deck=${1:?usage: sbatch jobs/gpu.slurm DECK [section.key=value ...]}
mfp_run "$SLURM_NTASKS" "$MFP_OUT/$(basename "$deck" .in)-$SLURM_JOB_ID" "$deck" run.device=gpu "${@:2}"
