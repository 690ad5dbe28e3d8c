# Each job's GPUs, memory and time come from its model's size (workflow/rules/resources.smk), and grow with each retry.
executor: slurm
jobs: 50
retries: 2
keep-going: true
show-failed-logs: true
latency-wait: 60
local-cores: 2
# Partitions are the study's `compute.gpu_partition` and `compute.cpu_partition`. Where your cluster needs an account:
# default-resources: {slurm_account: ACCOUNT}
