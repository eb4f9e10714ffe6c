title: Does sharing a thread among its replies cost quality on Ubuntu IRC?
notes:
  - BART and T5 plan acts that are model-labelled by a parser trained on Molweni. GPT-2 uses none.
  - Perplexities can be compared within a family only.
data: ubuntu_irc
parser: {corpus: molweni}
seeds: [0]
train: {act_weight: 10, epochs: 1, validations: 1, batch_size: 32, learning_rate: 1.0e-4, precision: bf16,
        lora: false, max_source_length: 512, max_target_length: 64}
measure: {skip: [marginal, ranking, replies]}
metrics: [perplexity, act_accuracy, act_f1]
rows:
  bart-shared: {train: {model: bart, share_threads: true}}
  bart-separate: {train: {model: bart, share_threads: false}}
  gpt2-shared: {train: {model: gpt2, setting: D2, share_threads: true}}
  gpt2-separate: {train: {model: gpt2, setting: D2, share_threads: false}}
  t5-shared: {train: {model: t5, base: google-t5/t5-small, share_threads: true}}
  t5-separate: {train: {model: t5, base: google-t5/t5-small, share_threads: false}}
compare: [[bart-shared, bart-separate], [gpt2-shared, gpt2-separate], [t5-shared, t5-separate]]
