extends: camrest-meta
title: Do questions, topics and entities help on Ubuntu IRC?
data: ubuntu_irc
train: {epochs: 1, validations: 1}
paper: paper-ubuntu-irc  # the same published figures
