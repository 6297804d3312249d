base: fm_paper
model: {layers: 6, width: 768, heads: 8}
