title: Does sharing a thread among its replies cost quality on Molweni?
data: molweni
seeds: [0, 1, 2]
train: {model: bart, act_weight: 10, epochs: 3, validations: 3, batch_size: 32, learning_rate: 1.0e-4, precision: bf16,
        lora: false, max_source_length: 512, max_target_length: 64}
measure: {skip: [marginal, ranking, replies]}
metrics: [perplexity, act_accuracy, act_f1]
rows:
  shared: {train: {share_threads: true}}
  separate: {train: {share_threads: false}}
compare: [[shared, separate]]
