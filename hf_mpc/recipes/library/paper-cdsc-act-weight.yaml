extends: paper-cdsc-bart
title: The act weight on CDSC (discourse paper, Figure 4)
train: {epochs: 2, validations: 2}
measure: {judge: false}
metrics: [act_accuracy, paper_rougeL, perplexity, perplexity_marginal, pick_accuracy, rougeL, distinct2]
rows:
  w1: {train: {act_weight: 1}}
  w10: {train: {act_weight: 10}}
  w30: {train: {act_weight: 30}}
  w100: {train: {act_weight: 100}}
  w200: {train: {act_weight: 200}}
sweep: act_weight
compare: [[w10, w1], [w100, w1], [w30, w10], [w100, w10], [w200, w10]]
paper: null  # it plots these results and prints no figures
