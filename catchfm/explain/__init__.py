"""Why a model scores a person as it does: attribution, sparse features, and export of what it has learnt."""
