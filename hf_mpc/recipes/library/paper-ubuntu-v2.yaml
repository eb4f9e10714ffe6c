extends: paper-camrest
title: Meta-context on Ubuntu 2.0 (meta-context paper, Table 3)
data: ubuntu_v2
seeds: [906, 907, 908]
train: {epochs: 1}
measure: {limit: 10000}
paper:
  source: Kar, Samanta and Azad, Table 3, with BLEU and ROUGE times 100. It names no variant of its metrics.
  metrics: [bleu4, rougeL, bertscore, distinct_mean]
  figures:
    HRED: [1.7, 4.83, null, 0.046]
    VHRED: [1.71, 8.55, null, 0.089]
    DLGNet: [2.79, 21.91, null, 0.4953]
    gpt2: [1.22, 2.41, 0.0138, 0.2023]
    qstn: [1.53, 2.30, 0.0341, 0.4797]
    qstn+top: [1.55, 2.37, 0.0335, 0.5051]
    qstn+ent: [1.97, 3.21, 0.0328, 0.5561]
