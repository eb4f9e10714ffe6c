extends: camrest-decoding
title: Which decoding suits Ubuntu IRC?
data: ubuntu_irc
train: {epochs: 1, validations: 1}
