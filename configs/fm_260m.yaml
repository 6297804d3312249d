base: fm_paper
model: {layers: 12, width: 1024, heads: 16}
