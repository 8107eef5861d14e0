#!/bin/sh
# From this folder, in an environment with imshard and dask-jobqueue: sbatch index.sbatch
# This job is the driver and the Dask scheduler, and submits the workers' jobs. If it runs out of time, submit it
# again: finished shards are kept.
#SBATCH --job-name=imshard
#SBATCH --dependency=singleton
#SBATCH --cpus-per-task=2
#SBATCH --mem=16G
#SBATCH --time=24:00:00
exec imshard index --config config.yaml --no-prefect
