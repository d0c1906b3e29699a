# snakemake TARGET --profile profiles/slurm --cores 8      (see docs/clusters.md)
#
# Each rule works out its own threads, memory and run time from the size of its input, and asks
# for more memory and time on each retry. Downloads and tiny jobs stay on the login node.
executor: slurm
jobs: 64
local-cores: 4
retries: 2
latency-wait: 60
slurm-init-seconds-before-status-checks: 10

# default-resources:
#   slurm_account: ACCOUNT
#   slurm_partition: PARTITION
