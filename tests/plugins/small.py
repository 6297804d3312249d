"""Overrides that make each built-in model small enough for the planted dataset."""

PLAIN = "model.forecast_records=0"  # a decoder with no hazard head
QUICK = ["train.max_steps=30", "train.batch_size=32", "train.warmup=0.1", "train.eval_every=30"]
SMALL = {
    "fm": [
        *QUICK,
        *("model.layers=1", "model.width=16", "model.heads=1", "model.context=64", "model.backbone_rate=1"),
        *("model.embedding_rate=1", "pretrain.max_steps=2", "pretrain.eval_batches=1", "train.learning_rate=0.02"),
        "model.forecast_records=4",
    ],
    "hazard": [*QUICK, "pretrain.max_steps=30", "pretrain.batch_size=32", "pretrain.learning_rate=0.01"],
    "ensemble": [*QUICK, "pretrain.max_steps=30", "pretrain.batch_size=32", "model.overrides.lightgbm.model.rounds=40"],
    "lumic": [*QUICK, "train.learning_rate=0.003", "model.codes=4", "model.months=8"],
    "lightgbm": ["model.rounds=40"],
    "xgboost": ["model.rounds=40"],
    "retain": [*QUICK, "train.learning_rate=0.02", "model.width=16", "model.visits=10"],
    "stagenet": [*QUICK, "train.learning_rate=0.02", "model.width=16", "model.level_width=6", "model.visits=10"],
    "deepffm": [*QUICK, "train.learning_rate=0.02"],
    "convbert": [*QUICK, "train.learning_rate=0.01", "model.width=16", "model.layers=1", "model.periods=6"],
    "text_llm": [*QUICK, "train.learning_rate=0.01", "train.micro_batch_size=32", "model.context=48"],
    "random_forest": ["model.parameters.n_estimators=20"],
}
