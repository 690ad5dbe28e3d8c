# No limit on cores or GPUs here: this profile also applies under SLURM, where it would cap every job.
rerun-incomplete: true
# Each job's stamp covers its settings, version and inputs. Snakemake's other triggers would only add reruns after
# every upgrade.
rerun-triggers: [mtime]
