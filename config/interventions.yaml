# The four interventions on one small model. Add `--config data_dir=FOLDER` to read a local copy instead of the hub.
results_dir: results/interventions
samples: 1000

models:
  smollm2-360m: {id: HuggingFaceTB/SmolLM2-360M, revision: f8027fd0eaeea54caa13c31d31b9fdc459c38b49}

datasets:
  popqa: {}

detectors: false
experiments:
  behaviour: true
  steering: true
  erasure: true
  tracing: true
  steering_samples: 150
  tracing_samples: 40
  knockouts: false
  bimodality: false
  saliency: false
  patching: false
  answer_only: false
  knowledge_boundary: false
  self_awareness: false
  echo: false
  stability: false
  shuffled: false
