# The paper's 12 models on its four benchmarks. The Llama models are gated: accept their licences and log in first.
# `size` lets `anchorprobe plan` and a dry run work offline; a run takes the size from the model's own config.
results_dir: results/paper
samples: 2000

# All activations together would take 895 GB. So models take turns within this much disk, and free it when done.
keep_activations: false
compute: {disk_gb: 170}

models:
  llama-3.2-1b:
    id: meta-llama/Llama-3.2-1B
    size: {billions: 1.24, layers: 16, width: 2048}
  llama-3.2-3b:
    id: meta-llama/Llama-3.2-3B
    size: {billions: 3.21, layers: 28, width: 3072}
  llama-3-8b:
    id: meta-llama/Meta-Llama-3-8B
    title: Llama-3-8B
    size: {billions: 8.03, layers: 32, width: 4096}
  llama-3-70b:
    id: meta-llama/Meta-Llama-3-70B
    title: Llama-3-70B
    size: {billions: 70.6, layers: 80, width: 8192}
  mistral-7b-v0.1:
    id: mistralai/Mistral-7B-v0.1
    size: {billions: 7.24, layers: 32, width: 4096}
  mistral-7b-v0.3:
    id: mistralai/Mistral-7B-v0.3
    size: {billions: 7.25, layers: 32, width: 4096}
  qwen3-8b:
    id: Qwen/Qwen3-8B
    size: {billions: 8.19, layers: 36, width: 4096}
  qwen3-32b:
    id: Qwen/Qwen3-32B
    size: {billions: 32.8, layers: 64, width: 5120}
  llama-3.2-3b-instruct:
    id: meta-llama/Llama-3.2-3B-Instruct
    size: {billions: 3.21, layers: 28, width: 3072}
  llama-3-8b-instruct:
    id: meta-llama/Meta-Llama-3-8B-Instruct
    title: Llama-3-8B-Instruct
    size: {billions: 8.03, layers: 32, width: 4096}
  mistral-7b-instruct-v0.1:
    id: mistralai/Mistral-7B-Instruct-v0.1
    size: {billions: 7.24, layers: 32, width: 4096}
  mistral-7b-instruct-v0.3:
    id: mistralai/Mistral-7B-Instruct-v0.3
    size: {billions: 7.25, layers: 32, width: 4096}

datasets:
  popqa: {}
  triviaqa: {}
  hotpotqa: {}
  nq: {}

# Inferred, since the paper's code is not public: its probe baseline follows LLMsKnow, which uses scikit-learn's default
# LogisticRegression, and notes on it say that the cut weights are set to zero. See docs/method.md.
knockout: {softmax: after}
probe:
  recipe: plain
  sites: [mlp, attn, resid]
  tokens: [answer_last, answer_before, final]

# Every experiment is on by default. This adds a second run with free-form answers, for the echo control.
experiments:
  free_form: {datasets: [popqa]}

# The target `robustness` judges every claim again with the tuned probe, the other cut, sites and tokens. It takes
# several times as long as the experiments, so choose its models: `robustness: {models: [llama-3-8b]}`.

# The main figure has three panels; which models they show is inferred. Then each pair of models, and its variants:
# another site, another token, or the random control.
figures:
  three-panels: {models: [llama-3-8b, llama-3-70b, mistral-7b-v0.3], width: 9}

  llama-3.2: &llama-3-2 {models: [llama-3.2-1b, llama-3.2-3b]}
  llama-3.2-attn: {<<: *llama-3-2, site: attn}
  llama-3.2-resid: {<<: *llama-3-2, site: resid}
  llama-3.2-before: {<<: *llama-3-2, token: answer_before}
  llama-3.2-final: {<<: *llama-3-2, token: final}
  llama-3.2-control: {<<: *llama-3-2, condition: random}

  llama-3: &llama-3 {models: [llama-3-8b, llama-3-70b]}
  llama-3-attn: {<<: *llama-3, site: attn}
  llama-3-resid: {<<: *llama-3, site: resid}
  llama-3-before: {<<: *llama-3, token: answer_before}
  llama-3-final: {<<: *llama-3, token: final}
  llama-3-control: {<<: *llama-3, condition: random}

  mistral: &mistral {models: [mistral-7b-v0.1, mistral-7b-v0.3]}
  mistral-attn: {<<: *mistral, site: attn}
  mistral-resid: {<<: *mistral, site: resid}
  mistral-before: {<<: *mistral, token: answer_before}
  mistral-final: {<<: *mistral, token: final}
  mistral-control: {<<: *mistral, condition: random}

  qwen3: &qwen3 {models: [qwen3-8b, qwen3-32b]}
  qwen3-attn: {<<: *qwen3, site: attn}
  qwen3-resid: {<<: *qwen3, site: resid}
  qwen3-before: {<<: *qwen3, token: answer_before}
  qwen3-final: {<<: *qwen3, token: final}
  qwen3-control: {<<: *qwen3, condition: random}

  llama-instruct: &llama-instruct {models: [llama-3.2-3b-instruct, llama-3-8b-instruct]}
  llama-instruct-attn: {<<: *llama-instruct, site: attn}
  llama-instruct-resid: {<<: *llama-instruct, site: resid}
  llama-instruct-before: {<<: *llama-instruct, token: answer_before}
  llama-instruct-final: {<<: *llama-instruct, token: final}
  llama-instruct-control: {<<: *llama-instruct, condition: random}

  mistral-instruct: &mistral-instruct {models: [mistral-7b-instruct-v0.1, mistral-7b-instruct-v0.3]}
  mistral-instruct-attn: {<<: *mistral-instruct, site: attn}
  mistral-instruct-resid: {<<: *mistral-instruct, site: resid}
  mistral-instruct-before: {<<: *mistral-instruct, token: answer_before}
  mistral-instruct-final: {<<: *mistral-instruct, token: final}
  mistral-instruct-control: {<<: *mistral-instruct, condition: random}
