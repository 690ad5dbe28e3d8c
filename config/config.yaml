# The default study: two ungated models on the embedded facts. It needs no token and no dataset hub.
# docs/configuration.md has every option.
results_dir: results
samples: 1000

models:
  smollm2-135m: {id: HuggingFaceTB/SmolLM2-135M}
  smollm2-360m: {id: HuggingFaceTB/SmolLM2-360M}

datasets:
  cities: {}
  countries: {}

figures:
  main: {}
