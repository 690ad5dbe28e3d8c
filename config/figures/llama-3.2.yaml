# The paper's figure of Llama-3.2 and its random control, and nothing else.
# The models are gated: accept their licences and log in first.
results_dir: results/llama-3.2
samples: 2000

# `size` lets `anchorprobe plan` work offline.
models:
  llama-3.2-1b:
    id: meta-llama/Llama-3.2-1B
    size: {billions: 1.24, layers: 16, width: 2048}
  llama-3.2-3b:
    id: meta-llama/Llama-3.2-3B
    size: {billions: 3.21, layers: 28, width: 3072}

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
  llama-3.2: {}
  llama-3.2-control: {condition: random}
