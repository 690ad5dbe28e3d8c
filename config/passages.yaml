# NQ-open questions with the passage that answers them. The file has the columns question, answers and context.
results_dir: results/passages
samples: 600

models:
  smollm2-135m: {id: HuggingFaceTB/SmolLM2-135M, revision: 93efa2f097d58c2a74874c7e644dbc9b0cee75a2}

datasets:
  nq-passages: {path: nq_passages.jsonl, title: NQ with passages}

experiments: {knockouts: false, echo: false, saliency: false, knowledge_boundary: false, patching: false, answer_only: false, self_awareness: false}
detectors: {seeds: 1, pr: false, p_true: false}
