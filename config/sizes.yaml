# One family of models in three sizes, on the embedded cities: how each verdict moves with size and set-up.
results_dir: results/sizes
samples: 800

models:
  smollm2-135m: {id: HuggingFaceTB/SmolLM2-135M, revision: 93efa2f097d58c2a74874c7e644dbc9b0cee75a2}
  smollm2-360m: {id: HuggingFaceTB/SmolLM2-360M, revision: f8027fd0eaeea54caa13c31d31b9fdc459c38b49}
  smollm2-1.7b: {id: HuggingFaceTB/SmolLM2-1.7B, revision: effd688a12921b4cc83e3312b6feb579f70f9c71}

datasets:
  cities: {}

probe: {sites: [mlp, attn, resid], tokens: [answer_last, answer_before, final]}

# What is off here has no claim, or takes hours on two cores.
experiments: {knockouts: false, echo: false}
detectors: {seeds: 1, p_true: false, attention: false}
robustness: {models: [smollm2-135m, smollm2-360m], without: [saliency, pr]}

figures:
  sizes: {width: 9}
