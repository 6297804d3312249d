base: fm_paper
model: {layers: 20, width: 1024, heads: 16}
