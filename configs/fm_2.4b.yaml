# The paper gives no shape for 2.4b. This one is a guess, between the 2.1b and 2.8b of its Table 13.
base: fm_paper
model: {layers: 28, width: 2560, heads: 20}
pretrain: {learning_rate: 6.0e-6, flops: 2.0e+20}
train: {learning_rate: 6.0e-6}
