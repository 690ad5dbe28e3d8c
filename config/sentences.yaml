# A token detector for an assistant that answers in sentences, trained from gold answers alone.
results_dir: results/sentences

models:
  smollm2-360m-instruct: {id: HuggingFaceTB/SmolLM2-360M-Instruct, revision: a10cc1512eabd3dde888204e902eca88bddb4951}

datasets:
  triviaqa: {long_answers: true, samples: 2400}

prompt: {system: You are a helpful assistant. Answer in one sentence., max_new_tokens: 64}
splits: {validation: 0.2, test: 0.17}
