title: The act weight on Molweni
data: molweni
seeds: [0, 1, 2]
train: {model: bart, epochs: 2, validations: 2, batch_size: 32, learning_rate: 1.0e-4, precision: bf16,
        lora: false, max_source_length: 512, max_target_length: 64}
decoding: {method: sample, temperature: 0.7}
measure: {splits: [validation, test], limit: 1000, whole_test: true, skip: [bertscore, ranking]}
metrics: [act_accuracy, rougeL, perplexity, perplexity_marginal, act_f1, distinct2]
rows:
  w1: {train: {act_weight: 1}}
  w10: {train: {act_weight: 10}}
  w30: {train: {act_weight: 30}}
  w100: {train: {act_weight: 100}}
  w200: {train: {act_weight: 200}}
sweep: act_weight
compare: [[w10, w1], [w100, w1], [w30, w10], [w100, w10], [w200, w10]]
