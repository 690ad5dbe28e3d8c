samples: 80
models:
  one: {id: ./model}
datasets:
  mine: {path: questions.jsonl}
prompt: {max_new_tokens: 2}
spans: {answer: whole}
detectors: {seeds: 1}
compute: {device: cpu, threads: 1}
