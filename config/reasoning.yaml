# Does the evidence travel through the thought? SmolLM3-3B with thinking on, within 7 GB of memory:
#   anchorprobe run --configfile config/reasoning.yaml --resources mem_mb=7000
# Add `--config data_dir=FOLDER` to read a local copy instead of the hub.
results_dir: results/reasoning
samples: 200

models:
  smollm3-3b:
    id: HuggingFaceTB/SmolLM3-3B
    revision: fcdab600285a1a9288ed2b08a38e2499bb9cca79

datasets:
  triviaqa: {}

splits: {validation: 0.15, test: 0.45} # the default leaves too few right answers to test a probe on
prompt: {thinking: true, thinking_budget: 40, max_new_tokens: 56}

experiments: [reasoning]
detectors: false
