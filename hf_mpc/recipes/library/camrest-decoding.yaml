title: Which decoding suits CamRest676?
notes:
  - The rows are one model.
data: camrest676
seeds: [0]
# The data has no acts, so D2 is what the default setting trains.
train: {model: bart, setting: D2, epochs: 5, validations: 2, batch_size: 32, learning_rate: 1.0e-4, precision: bf16,
        lora: false, max_source_length: 512, max_target_length: 64}
measure: {splits: [validation, test], limit: 1000, skip: [marginal, ranking]}
metrics: [rougeL, bleu4, bertscore, distinct2, length, repeat_rate, echo_rate]
rows:
  greedy: {decoding: {method: greedy}}
  beam: {decoding: {method: beam}}
  sample-0.7: {decoding: {method: sample, temperature: 0.7}}
  sample-1.0: {decoding: {method: sample, temperature: 1.0}}
  mbr8-0.7: {decoding: {method: mbr, temperature: 0.7, samples: 8}}
  mbr8-1.0: {decoding: {method: mbr, temperature: 1.0, samples: 8}}
  mbr4-1.0: {decoding: {method: mbr, temperature: 1.0, samples: 4}}
  mmi8-0.7: {decoding: {method: mmi, temperature: 0.7, samples: 8}}
compare: [[mbr4-1.0, fixed_sentence], [mbr4-1.0, copy_addressee], [mbr4-1.0, nearest_reply],
          [greedy, sample-0.7], [beam, sample-0.7], [mbr8-0.7, sample-0.7], [mbr8-1.0, sample-0.7],
          [mbr4-1.0, sample-0.7], [mmi8-0.7, sample-0.7]]
choose: {best: rougeL, min_distinct2: 0.7}
