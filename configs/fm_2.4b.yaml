base: fm_paper
model: {layers: 28, width: 2560, heads: 20}
pretrain: {learning_rate: 6.0e-6, flops: 2.0e+20}
train: {learning_rate: 6.0e-6}
