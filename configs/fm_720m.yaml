base: fm_paper
model: {layers: 20, width: 1536, heads: 12}
pretrain: {flops: 2.0e+19}
