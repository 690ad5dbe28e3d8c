# What the probes read, and the detectors among answers to one question. The questions are those of reference.yaml.
results_dir: results/crossed

models:
  smollm2-135m: {id: HuggingFaceTB/SmolLM2-135M, revision: 93efa2f097d58c2a74874c7e644dbc9b0cee75a2}
  smollm2-360m: {id: HuggingFaceTB/SmolLM2-360M, revision: f8027fd0eaeea54caa13c31d31b9fdc459c38b49}

datasets:
  popqa: {samples: 1200}
  triviaqa: {samples: 800}
  cities: {samples: 600}

experiments: {knockouts: false, echo: false, saliency: false, knowledge_boundary: false, patching: false, answer_only: false, self_awareness: false}
detectors: {seeds: 1, pr: false, p_true: false, attention: false, sampling: true, sampled_answers: 5, crossed: true}
