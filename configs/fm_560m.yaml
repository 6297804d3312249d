base: fm_paper
model: {layers: 22, width: 1280, heads: 10}
