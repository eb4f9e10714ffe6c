extends: paper-cdsc-bart
title: Act planning with BART on Movie Reddit (discourse paper, Table 1)
notes:
  - The paper's threads are not published and its 25 subreddits are not named, so the data differs.
  - Acts are model-labelled by a parser trained on CDSC. The same parser judges replies.
data: movie_reddit
paper:
  source: Chernyavskiy and Ilvovsky (2023), Table 1.
  metrics: [paper_rouge1, paper_rouge2, paper_rougeL, paper_bleu1, paper_bleu2]
  figures:
    D: [8.89, 0.58, 7.96, 8.11, 0.17]
    D1: [7.76, 0.54, 7.07, 6.80, 0.20]
    D2: [7.45, 0.51, 6.77, 6.47, 0.17]
