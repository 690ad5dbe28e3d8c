# A small study with a plugin. Copy this folder anywhere, and run in it:
#   anchorprobe run --configfile study.yaml
plugins: [my_plugin.py]
samples: 400

models:
  smol: {id: HuggingFaceTB/SmolLM2-135M}

datasets:
  cities: {}

spans: {answer: whole} # answers are a country's name, so no reader is needed

# The plugin's experiment is on like any other. The built-in ones are off here, to save time.
experiments:
  edge_tokens: 1 # the plugin's own option
  knockouts: false
  bimodality: false
  saliency: false
  patching: false
  answer_only: false
  knowledge_boundary: false
  self_awareness: false
  verdicts: false
  echo: false
  stability: false
  shuffled: false

detectors: {seeds: 1, pr: false, p_true: false}
