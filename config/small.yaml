# Two small models on the four benchmarks. Add `--config data_dir=FOLDER` to read local copies instead of the hub.
results_dir: results/small
samples: 1500

models:
  smollm2-135m: {id: HuggingFaceTB/SmolLM2-135M, revision: 93efa2f097d58c2a74874c7e644dbc9b0cee75a2}
  smollm2-360m: {id: HuggingFaceTB/SmolLM2-360M, revision: f8027fd0eaeea54caa13c31d31b9fdc459c38b49}

datasets:
  popqa: {}
  triviaqa: {}
  hotpotqa: {}
  nq: {}

probe: {sites: [mlp, attn, resid], tokens: [answer_last]}

# Every experiment is on by default. This adds a second run with free-form answers, for the echo control.
experiments:
  free_form: {datasets: [popqa]}

figures:
  smollm2: {}
