# What a screening programme asks: of everyone eligible on 31 December, who is diagnosed in the outcome window?
sampling: yearly
