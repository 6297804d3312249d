base: fm_paper
model: {layers: 24, width: 1024, heads: 16}
pretrain: {flops: 4.0e+18}
