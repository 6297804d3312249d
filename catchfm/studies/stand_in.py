"""A tiny random language model, which stands in for a published one when a study is scaled down."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from catchfm.base import storage


def write_stand_in(folder: Path) -> None:
    """Its tokens are single bytes."""
    if folder.exists():
        return
    from tokenizers import ByteLevelBPETokenizer
    from transformers import GPTNeoXConfig, GPTNeoXForCausalLM, PreTrainedTokenizerFast, logging

    logging.disable_progress_bar()
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator([], special_tokens=["<eos>"], show_progress=False)
    sizes: dict[str, Any] = {
        "hidden_size": 16,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    torch.manual_seed(2**31)  # not a run's seed, or training from scratch would start from these same weights
    with suppress(FileExistsError), storage.atomic(folder, folder=True) as partial:
        PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token="<eos>").save_pretrained(partial)
        GPTNeoXForCausalLM(GPTNeoXConfig(vocab_size=pieces.get_vocab_size(), **sizes)).save_pretrained(partial)
