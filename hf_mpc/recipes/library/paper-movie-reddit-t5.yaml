extends: paper-movie-reddit-bart
title: Act planning with T5 on Movie Reddit (the discourse paper's settings; it gives no figures)
train: {model: t5, base: google-t5/t5-base}
paper: null
