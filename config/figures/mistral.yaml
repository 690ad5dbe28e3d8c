# The paper's figure of Mistral and its random control, and nothing else.
results_dir: results/mistral
samples: 2000

# `size` lets `anchorprobe plan` work offline.
models:
  mistral-7b-v0.1:
    id: mistralai/Mistral-7B-v0.1
    size: {billions: 7.24, layers: 32, width: 4096}
  mistral-7b-v0.3:
    id: mistralai/Mistral-7B-v0.3
    size: {billions: 7.25, layers: 32, width: 4096}

datasets:
  popqa: {}
  triviaqa: {}
  hotpotqa: {}
  nq: {}

# The paper's cut and probe, as far as they can be inferred without its code.
knockout: {softmax: after}
probe: {recipe: plain}

experiments: false
detectors: false

figures:
  mistral: {}
  mistral-control: {condition: random}
