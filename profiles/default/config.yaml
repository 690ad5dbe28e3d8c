# No limit on cores or GPUs here: this profile also applies under SLURM, where it would cap every job.
rerun-incomplete: true
