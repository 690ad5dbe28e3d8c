# The part of small.yaml that results/reference holds in full. Add `--config data_dir=FOLDER` to read local copies.
results_dir: results/two-benchmarks
samples: 1500

models:
  smollm2-135m: {id: HuggingFaceTB/SmolLM2-135M, revision: 93efa2f097d58c2a74874c7e644dbc9b0cee75a2}
  smollm2-360m: {id: HuggingFaceTB/SmolLM2-360M, revision: f8027fd0eaeea54caa13c31d31b9fdc459c38b49}

datasets:
  popqa: {}
  triviaqa: {samples: 1024}

probe: {sites: [mlp, attn, resid], tokens: [answer_last]}

experiments: {knockouts: false, echo: false, saliency: false}
detectors: {seeds: 1}

figures:
  smollm2: {}
