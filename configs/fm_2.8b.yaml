base: fm_paper
model: {layers: 32, width: 2560, heads: 32}
pretrain: {learning_rate: 6.0e-6}
train: {learning_rate: 6.0e-6}
