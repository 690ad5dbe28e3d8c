samples: 80
models: {one: {id: ./model}}
datasets: {mine: {path: questions.jsonl}}
prompt: {max_new_tokens: 2}
spans: {answer: whole}
probe: {c: [0.1]}
experiments:
  {fewest: 2, free_form: {max_new_tokens: 3}, knockouts: false, bimodality: false, passages: false, saliency: false,
   answer_only: false, knowledge_boundary: false, self_awareness: false, verdicts: false, stability: false, shuffled: false}
detectors: {seeds: 1, pr: false, p_true: false, attention: false}
robustness: true
keep_activations: false
compute: {device: cpu}
