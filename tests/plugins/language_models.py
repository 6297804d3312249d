"""Tiny random language models, with a tokenizer that has a token for each word and spells out what it does not know."""

import torch

WORDS = "Age Female Male After days Hemoptysis unspecified NHIORDER ATC 32001 0900 N02BE0 C09AA0 hypertension diabetes"


def write_language_model(folder, model_type):
    from tokenizers import ByteLevelBPETokenizer
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    pairs = ByteLevelBPETokenizer()
    pairs.train_from_iterator([f"Age {WORDS}"], min_frequency=1, special_tokens=["<eos>"], show_progress=False)
    PreTrainedTokenizerFast(tokenizer_object=pairs._tokenizer, eos_token="<eos>").save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    special = {"num_key_value_heads": 1, "tie_word_embeddings": True} if model_type == "qwen2" else {}
    config = AutoConfig.for_model(model_type, vocab_size=400, max_position_embeddings=128, **sizes, **special)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder
