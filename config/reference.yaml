# The study that results/reference/three-datasets holds. Add `--config data_dir=FOLDER` to read local copies of the benchmarks.
results_dir: results/three-datasets

models:
  smollm2-135m: {id: HuggingFaceTB/SmolLM2-135M, revision: 93efa2f097d58c2a74874c7e644dbc9b0cee75a2}
  smollm2-360m: {id: HuggingFaceTB/SmolLM2-360M, revision: f8027fd0eaeea54caa13c31d31b9fdc459c38b49}

datasets:
  popqa: {samples: 1200}
  triviaqa: {samples: 800}
  cities: {samples: 600}

# What is off or small here would take hours on two cores.
experiments: {windows: true, heads: true, window_samples: 32, head_samples: 32, knockouts: false, echo: false, saliency: false}
detectors:
  seeds: 1
  pr: false # sizes.yaml has it
  sampling: true
  sampled_answers: 5
  pooled: {no-popqa: [triviaqa, cities], no-triviaqa: [popqa, cities], no-cities: [popqa, triviaqa]}
