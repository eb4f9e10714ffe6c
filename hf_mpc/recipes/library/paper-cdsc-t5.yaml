extends: paper-cdsc-bart
title: Act planning with T5 on CDSC (discourse paper, Table 2)
train: {model: t5, base: google-t5/t5-base}
paper:
  source: Chernyavskiy and Ilvovsky (2023), Table 2.
  metrics: [paper_rouge1, paper_rouge2, paper_rougeL, paper_bleu1, paper_bleu2]
  figures:
    D: [8.81, 0.50, 7.87, 8.02, 0.25]
    D1: [7.06, 0.39, 6.36, 6.12, 0.25]
    D2: [6.94, 0.41, 6.24, 5.96, 0.21]
