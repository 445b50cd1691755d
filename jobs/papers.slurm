#!/usr/bin/env bash
# The papers' other experiments, one to each task of the array:  sbatch jobs/papers.slurm [section.key=value ...]
# Tasks 0-2 forecast, and need the data that jobs/fetch_data.sh downloads; 3-7 learn operators; 8-9 control.
#SBATCH --job-name=papers
#SBATCH --ntasks=32 --time=12:00:00 --array=0-9
#SBATCH --signal=B:USR1@300 --requeue --open-mode=append
set -euo pipefail
# shellcheck source=jobs/common.sh
source "${MFP_JOBS:-jobs}/common.sh"

decks=(bench/{humanoid,physionet,beijing} operator_{v1_t1,v1_t2,v2_t1,v2_t2,s1} systemic_risk random_laws)
deck=${decks[SLURM_ARRAY_TASK_ID]}
mfp_run "$SLURM_NTASKS" "$MFP_OUT/papers/$(basename "$deck")" "input/$deck.in" "$@"
