base: fm_paper
model: {layers: 16, width: 2048, heads: 8}
pretrain: {learning_rate: 6.0e-6, flops: 4.0e+19}
train: {learning_rate: 6.0e-6}
