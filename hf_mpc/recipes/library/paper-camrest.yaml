title: Meta-context on CamRest676 (meta-context paper, Table 2)
notes:
  - As in the paper, the meta-context rows start from GPT-2 pre-trained on Ubuntu 2.0 and the gpt2 row does not. A difference from gpt2 holds both effects.
  - The paper gives one sequence length, of which the reply has 32 tokens here. Its seed comes first.
  - It states no settings for pre-training, epochs only for CamRest676, and a batch size only for the Ubuntu corpora.
data: camrest676
questions_from: nps_chat
pretraining: {corpus: ubuntu_v2, train: {epochs: 1, learning_rate: 5.0e-5, precision: fp32}}
seeds: [198, 199, 200]
train: {model: gpt2, base: openai-community/gpt2, context: turns, setting: D2,
        max_source_length: 88, max_target_length: 32, epochs: 20, batch_size: 4,
        learning_rate: 5.0e-5, warmup: 0, share_threads: false, precision: fp32, lora: false}
decoding: {method: sample, temperature: 0.7}
measure: {limit: 1000, bertscore: FacebookAI/roberta-large}
metrics: [perplexity, pick_accuracy, rougeL, bleu1, bleu4, bertscore, distinct2, length]
rows:
  gpt2: {train: {meta: []}}
  qstn: {pretrained: true, train: {meta: [questions]}}
  qstn+top: {pretrained: true, train: {meta: [questions, topics]}}
  qstn+ent: {pretrained: true, train: {meta: [questions, entities]}}
compare: [[qstn, gpt2], [qstn+top, qstn], [qstn+ent, qstn]]
paper:
  source: Kar, Samanta and Azad, Table 2, with BLEU and ROUGE times 100. It names no variant of its metrics.
  metrics: [bleu4, rougeL, bertscore, distinct_mean]
  figures:
    HRED: [3.32, 5.82, -0.0007, 0.0655]
    VHRED: [2.98, 7.22, 0.0049, 0.0667]
    gpt2: [13.82, 14.96, 0.242, 0.4164]
    qstn: [21.1, 25.81, 0.3296, 0.4356]
    qstn+top: [18.96, 16.79, 0.2254, 0.4002]
    qstn+ent: [26.0, 25.87, 0.6603, 0.4533]
