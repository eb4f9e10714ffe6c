title: Act planning with BART on CDSC (discourse paper, Table 1)
notes:
  - The paper splits threads 6 to 1 and has no validation split. Here it is 8 to 1 to 1, and validation picks the checkpoint.
  - The paper states no seed and no decoding settings. Its act parser is of another kind than ours.
data: cdsc
parser: {corpus: cdsc}
seeds: [0, 1, 2]
train: {model: bart, base: facebook/bart-base, max_source_length: 1024, max_target_length: 64,
        epochs: 5, validations: 5, batch_size: 2, learning_rate: 2.0e-5, warmup: 0,
        share_threads: false, precision: fp32, lora: false}
decoding: {method: sample, temperature: 0.7}
measure: {judge: true, paper_metrics: true}
metrics: [perplexity_marginal, pick_accuracy, act_accuracy, forced_act_agreement, rougeL, bertscore, distinct2, length]
rows:
  D: {train: {setting: D, act_weight: 100}}
  D1: {train: {setting: D1}}
  D2: {train: {setting: D2}}
compare: [[D, D2], [D, D1], [D1, D2]]
paper:
  source: Chernyavskiy and Ilvovsky (2023), Table 1, and section 6.1 for act accuracy.
  metrics: [paper_rouge1, paper_rouge2, paper_rougeL, paper_bleu1, paper_bleu2, act_accuracy]
  figures:
    D: [9.34, 0.66, 8.37, 8.68, 0.32, 0.615]
    D1: [7.39, 0.48, 6.64, 6.53, 0.30, null]
    D2: [7.44, 0.43, 6.71, 6.58, 0.32, 0.315]
