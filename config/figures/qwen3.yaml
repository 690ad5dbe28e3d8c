# The paper's figure of Qwen3 and its random control, and nothing else.
results_dir: results/qwen3
samples: 2000

# `size` lets `anchorprobe plan` work offline.
models:
  qwen3-8b:
    id: Qwen/Qwen3-8B
    size: {billions: 8.19, layers: 36, width: 4096}
  qwen3-32b:
    id: Qwen/Qwen3-32B
    size: {billions: 32.8, layers: 64, width: 5120}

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
  qwen3: {}
  qwen3-control: {condition: random}
