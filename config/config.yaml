# The default study: two ungated models on the embedded facts. It needs no token and no dataset hub.
# docs/configuration.md has every option.
results_dir: results

# `size` is optional. It lets the larger model start first, before anything is downloaded.
models:
  smollm2-135m: {id: HuggingFaceTB/SmolLM2-135M, size: {billions: 0.135, layers: 30, width: 576}}
  smollm2-360m: {id: HuggingFaceTB/SmolLM2-360M, size: {billions: 0.362, layers: 32, width: 960}}

datasets:
  cities: {samples: 800}
  countries: {}

# The slowest parts are off, so that two cores finish in minutes. For everything, add
# `--config experiments=true detectors=true`.
experiments: {knockouts: false, saliency: false, knowledge_boundary: false, echo: false, crossed_samples: 80, crossed_swaps: 5}
detectors: {pr: false, p_true: false, attention: false}

figures:
  main: {}
  preview: {models: [smollm2-135m], datasets: [cities]}  # one run, which is drawn long before the rest are done
