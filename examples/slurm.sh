#!/bin/bash
#SBATCH --nodes=4 --ntasks-per-node=1 --cpus-per-task=16 --gpus-per-node=2 --time=24:00:00
# A study in a Slurm allocation. This runs on the first node, which becomes Ray's head. It assumes a
# shared home folder, for the token and the environment. At the time limit, submit it again.
source .venv/bin/activate
head=$(hostname)
ray get-auth-token --generate > /dev/null
ray start --head --port 6379 --num-cpus "$SLURM_CPUS_PER_TASK" \
    --include-dashboard false --disable-usage-stats
others=$((SLURM_JOB_NUM_NODES - 1))
srun --nodes "$others" --ntasks "$others" --exclude "$head" \
    ray start --address "$head:6379" --num-cpus "$SLURM_CPUS_PER_TASK" --block &
promptgraft study study.toml --out results --ray auto --device cuda
