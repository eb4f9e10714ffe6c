extends: paper-camrest
title: Meta-context on Ubuntu IRC (meta-context paper, Table 4)
data: ubuntu_irc
seeds: [606, 607, 608]
train: {max_source_length: 118, epochs: 3}
paper:
  source: Kar, Samanta and Azad, Table 4, with BLEU and ROUGE times 100. It names no variant of its metrics.
  metrics: [bleu4, rougeL, bertscore, distinct_mean]
  figures:
    HRED: [11.8, 11, 0.07, 0.00025]
    VHRED: [11.1, 21, 0.21, 0.0022]
    gpt2: [8.54, 10.32, 0.2354, 0.2194]
    qstn: [10.62, 14.51, 0.2879, 0.4676]
    qstn+top: [12.87, 18.90, 0.2981, 0.4432]
    qstn+ent: [14.83, 15.66, 0.3472, 0.4701]
