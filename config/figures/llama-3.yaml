# The paper's figure of Llama-3 and its random control, and nothing else.
# The models are gated: accept their licences and log in first.
results_dir: results/llama-3
samples: 2000

# `size` lets `anchorprobe plan` work offline.
models:
  llama-3-8b:
    id: meta-llama/Meta-Llama-3-8B
    title: Llama-3-8B
    size: {billions: 8.03, layers: 32, width: 4096}
  llama-3-70b:
    id: meta-llama/Meta-Llama-3-70B
    title: Llama-3-70B
    size: {billions: 70.6, layers: 80, width: 8192}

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
  llama-3: {}
  llama-3-control: {condition: random}
