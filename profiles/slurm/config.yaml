# Each job's GPUs, memory and time come from its model's size (workflow/rules/resources.smk), and grow with each retry.
executor: slurm
jobs: 50
retries: 2
keep-going: true
show-failed-logs: true
latency-wait: 60
local-cores: 2
# Where your cluster needs them:
# default-resources: {slurm_account: ACCOUNT, slurm_partition: CPU_PARTITION}
# set-resources:
#   generate: {slurm_partition: GPU_PARTITION}
#   probes: {slurm_partition: GPU_PARTITION}
#   refit: {slurm_partition: GPU_PARTITION}
#   activations: {slurm_partition: GPU_PARTITION}
#   training_knockouts: {slurm_partition: GPU_PARTITION}
#   intervene: {slurm_partition: GPU_PARTITION}
#   features: {slurm_partition: GPU_PARTITION}
#   p_true: {slurm_partition: GPU_PARTITION}
#   attention_pass: {slurm_partition: GPU_PARTITION}
#   sampled: {slurm_partition: GPU_PARTITION}
#   within_question: {slurm_partition: GPU_PARTITION}
#   variants: {slurm_partition: GPU_PARTITION}
#   detector: {slurm_partition: GPU_PARTITION}
#   plugin_method: {slurm_partition: GPU_PARTITION}
