title: Does act planning help on Ubuntu IRC, with a parser's labels?
notes:
  - Acts are model-labelled by a parser trained on Molweni. The same parser judges replies, so act figures measure agreement with it.
data: ubuntu_irc
parser: {corpus: molweni}
seeds: [0]
train: {model: bart, epochs: 1, validations: 1, batch_size: 32, learning_rate: 1.0e-4, precision: bf16,
        lora: false, max_source_length: 512, max_target_length: 64}
decoding: {method: sample, temperature: 0.7}
measure: {limit: 1000, judge: true}
metrics: [perplexity, perplexity_marginal, pick_accuracy, act_accuracy, parsed_act_accuracy, forced_act_agreement, rougeL, bertscore, distinct2, length]
rows:
  D: {train: {setting: D, act_weight: 10}}
  D2: {train: {setting: D2}}
compare: [[D, D2]]
