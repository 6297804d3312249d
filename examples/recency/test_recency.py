from catchfm.testing import contract


class TestRecency(contract.PluginContract):
    overrides = ("model.name=recency", "train.learning_rate=0.02", "train.max_steps=60")
