base: fm_paper
model: {layers: 24, width: 2560, heads: 16}
pretrain: {learning_rate: 6.0e-6}
train: {learning_rate: 6.0e-6}
