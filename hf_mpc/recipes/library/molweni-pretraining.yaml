title: Does pre-training on Ubuntu IRC help on Molweni?
notes:
  - Pre-training is one epoch of IRC training text, less every message that Molweni holds. All seeds start from that one model.
data: molweni
pretraining: {corpus: ubuntu_irc, train: {epochs: 1, learning_rate: 1.0e-4, precision: bf16}}
seeds: [0, 1, 2]
train: {model: gpt2, act_weight: 10, epochs: 3, validations: 3, batch_size: 32, learning_rate: 1.0e-4, precision: bf16,
        lora: false, max_source_length: 512, max_target_length: 64}
decoding: {method: sample, temperature: 0.7}
measure: {limit: 1000, whole_test: true, skip: [marginal]}
metrics: [perplexity, pick_accuracy, act_accuracy, rougeL, bertscore, distinct2, length]
rows:
  gpt2: {}
  pretrained: {pretrained: true}
compare: [[pretrained, gpt2]]
