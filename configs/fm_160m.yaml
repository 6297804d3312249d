base: fm_paper
model: {layers: 12, width: 768, heads: 12}
pretrain: {flops: 1.0e+18}
