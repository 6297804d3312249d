base: fm_paper
model: {layers: 6, width: 512, heads: 8}
