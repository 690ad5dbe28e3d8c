samples: 80
models:
  one: {id: ./model}
datasets:
  mine: {path: questions.jsonl}
prompt: {max_new_tokens: 2}
spans: {answer: whole}
experiments: false
detectors: {seeds: 1, pr: false, p_true: false, attention: false}
figures: {main: {}, control: {condition: random}}
compute: {device: cpu, threads: 1}
