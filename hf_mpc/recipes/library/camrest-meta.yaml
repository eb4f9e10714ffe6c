title: Do questions, topics and entities help on CamRest676?
notes:
  - These are shorter runs than the paper's, with larger batches and no domain pre-training. Questions are found by rules.
data: camrest676
seeds: [0, 1, 2]
train: {model: gpt2, context: turns, setting: D2, epochs: 5, validations: 2,
        batch_size: 32, learning_rate: 1.0e-4, precision: bf16,
        lora: false, max_source_length: 512, max_target_length: 64}
decoding: {method: sample, temperature: 0.7}
measure: {limit: 1000}
metrics: [perplexity, pick_accuracy, rougeL, bleu4, bertscore, distinct2, length]
rows:
  gpt2: {train: {meta: []}}
  qstn: {train: {meta: [questions]}}
  qstn+top: {train: {meta: [questions, topics]}}
  qstn+ent: {train: {meta: [questions, entities]}}
compare: [[qstn, gpt2], [qstn+top, gpt2], [qstn+ent, gpt2], [qstn+top, qstn], [qstn+ent, qstn]]
paper: paper-camrest  # the same published figures
