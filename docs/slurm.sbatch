#!/usr/bin/env bash
# Submit it from the workspace, with the environment active. docs/scaling.md has the steps that come before.
#SBATCH --job-name=crossview
#SBATCH --nodes=1
#SBATCH --gpus=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=128G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

export HF_HUB_OFFLINE=1

# A job that was killed leaves DVC's locks behind, naming processes of another node.
# Never run two jobs in one workspace.
rm -f .dvc/tmp/rwlock .dvc/tmp/lock

# If the job runs out of time or is pre-empted, the same command carries on.
srun dvc repro
