title: Does act planning help on Molweni?
notes:
  - D has the paper's act weight of 100, and D-w10 has 10.
  - D1 and D2 plan no acts, so a parser trained on Molweni labels their replies. Parsed act accuracy treats all rows in that way.
data: molweni
parser: {corpus: molweni}
seeds: [0, 1, 2]
train: {model: bart, epochs: 3, validations: 3, batch_size: 32, learning_rate: 1.0e-4, precision: bf16,
        lora: false, max_source_length: 512, max_target_length: 64}
decoding: {method: sample, temperature: 0.7}
measure: {limit: 1000, whole_test: true, judge: true, paper_metrics: true}
metrics: [perplexity, perplexity_marginal, pick_accuracy, act_accuracy, parsed_act_accuracy, forced_act_agreement, rougeL, bertscore, distinct2, length]
rows:
  D: {train: {setting: D, act_weight: 100}}
  D-w10: {train: {setting: D, act_weight: 10}}
  D1: {train: {setting: D1}}
  D2: {train: {setting: D2}}
compare: [[D, D2], [D-w10, D2], [D1, D2], [D-w10, D1], [D, D-w10]]
