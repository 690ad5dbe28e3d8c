# Snakemake reads this file before any study file, so only here can one be refused before its template is evaluated.
__use_yte__: true
__definitions__:
  - import sys
  - from anchorprobe.config.files import refuse_templates
  - refuse_templates(sys.argv[1:])

# No limit on cores or GPUs here: this profile also applies under SLURM, where it would cap every job.
rerun-incomplete: true
# Each job's stamp covers its settings, version and inputs. Snakemake's other triggers would only add reruns after
# every upgrade. This one cannot be switched off here, so the runner does that for its own jobs.
rerun-triggers: [mtime]
# It keeps each model loaded from one job to the next. Under any other, every job is a process of its own.
scheduler: anchorprobe
