"""One contender's steps on NHIRD-like records, in a process of its own: TASK CONTENDER SIZE STEPS CACHE.

All get the same records, optimiser, clipping and precision. The peers take a step's records in passes that fit the
memory, and are not given an attention mask, which right padding does not need and which would slow them.
On a GPU every contender is compiled.
"""

import json
import resource
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from scipy.stats import norm
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from catchfm.config import load_config
from catchfm.data.micro_batches import MicroBatchLimit
from catchfm.data.views.tokens import FIRST_CODE, Tokens
from catchfm.data.vocabulary import Vocabulary
from catchfm.runs.plan import NHIRD_CODES, sized_model
from catchfm.runs.prepare import prepare
from catchfm.training import hardware, sharding
from catchfm.training.hardware import Devices
from catchfm.training.steps import Phase

CONTEXT, CUDA = 2048, torch.cuda.is_available()
DEVICE = torch.device("cuda" if CUDA else "cpu")
RECORDS_A_STEP, RECORDS_A_PASS = (64, 16) if CUDA else (4, 1)


def nhird_lengths(count):
    """Evenly spaced quantiles of the chunks of log-normal records with NHIRD's mean of 1,986 codes."""
    records = 1470 * np.exp(0.776 * norm.ppf(np.linspace(0.0005, 0.9995, 1000)))
    chunks = [min(CONTEXT, length - start) for length in records.astype(int) for start in range(0, length, CONTEXT)]
    return np.quantile(chunks, (np.arange(count) + 0.5) / count).astype(int).clip(2)


def simulated_records(cache, split, count):
    """Simulated histories, with each code split into variants so that all 185,138 occur in a long tail."""
    settings = ["data.patients=3000", "data.simulator.years=13", "data.simulator.visit_rate=5", "train.max_steps=0"]
    config = load_config("fm_70m", [*settings, f"data.cache={cache}"])
    data = prepare(config)
    vocabulary = Vocabulary.empty().grown(data.shards, data.index_rows("train"), config.vocabulary)
    records = data.records(split, vocabulary)
    whole = sized_model(config, 1).record_view().whole(records.cut(np.arange(len(records))))
    size, random = FIRST_CODE + len(vocabulary), np.random.default_rng(0)
    shares = 1 / np.arange(1, -(-NHIRD_CODES // size) + 1) ** 2
    counts = np.r_[np.full(FIRST_CODE, np.inf), vocabulary.table["count"]]
    rank = np.argsort(np.argsort(-np.outer(counts, shares).ravel(), kind="stable")).clip(max=NHIRD_CODES - 1)
    variant = random.choice(len(shares), len(whole.ids), p=shares / shares.sum()) * (whole.ids >= FIRST_CODE)
    histories = torch.tensor(rank[whole.ids * len(shares) + variant]).split(whole.lengths.tolist())
    long = [history for history in histories if len(history) >= CONTEXT]
    lengths = np.concatenate([random.permutation(nhird_lengths(RECORDS_A_STEP)) for _ in range(count)])
    cut = [long[n % len(long)][:length] for n, length in enumerate(lengths)]
    return [cut[start : start + RECORDS_A_STEP] for start in range(0, len(cut), RECORDS_A_STEP)]


class Ours:
    def __init__(self, config, task):
        self.model, self.task = sized_model(config, NHIRD_CODES - FIRST_CODE), task
        section = replace(config.pretrain if task == "pretrain" else config.train, compile=CUDA and task != "score")
        devices = replace(Devices.single(DEVICE), bf16=hardware.has_bf16(DEVICE))
        self.model.set_up(Phase(section, steps=1, seed=0, devices=devices))
        self.network, self.flops = self.model.network, 0
        limit = self.model.scoring_limit(devices) if task == "score" else self.model.execution.limit
        self.limit = MicroBatchLimit(limit.size * (1 if limit.count_tokens else CONTEXT))

    def passes(self, records):
        return [records[start:stop] for start, stop in pairwise(self.limit.edges([len(each) for each in records]))]

    def __call__(self, records):
        inputs = [record[:-1] for record in records] if self.task == "pretrain" else records
        positions = torch.cat([torch.arange(len(record)) for record in inputs])
        tokens = Tokens(torch.cat(inputs), positions, positions, torch.tensor([len(record) for record in inputs]))
        on_device = Tokens(*(part.to(DEVICE) for part in tokens))
        if self.task != "pretrain":
            return self.network(on_device)
        targets = torch.cat([record[1:] for record in records])
        self.flops += self.model.flops(tokens, targets)
        return self.network(on_device, targets.to(DEVICE))


class HuggingFace:
    """`padded` pads to the context, as a usual batch's longest record does, and `sorted` only to a pass's longest.

    `packed` fills blocks with no padding, which is fastest, though attention then crosses patients.
    """

    flops = 0

    def __init__(self, config, task, feeding):
        self.task, self.feeding = task, feeding
        self.network = self.build(config.model_config)
        if CUDA:
            for block in self.blocks():
                block.compile(dynamic=feeding == "sorted")
            self.cross_entropy = torch.compile(self.cross_entropy, dynamic=feeding == "sorted")

    def build(self, shape):
        from transformers import GPTNeoXConfig, GPTNeoXForCausalLM, GPTNeoXForSequenceClassification

        kind = GPTNeoXForCausalLM if self.task == "pretrain" else GPTNeoXForSequenceClassification
        size = NHIRD_CODES + -NHIRD_CODES % 128 if CUDA else NHIRD_CODES  # cuBLAS is slow on an odd size
        sizes = {"hidden_size": shape.width, "intermediate_size": 4 * shape.width, "vocab_size": size}
        sizes |= {"num_hidden_layers": shape.layers, "num_attention_heads": shape.heads, "num_labels": 1}
        return kind(GPTNeoXConfig(**sizes, pad_token_id=NHIRD_CODES - 1, use_cache=False))

    def blocks(self):
        return self.network.gpt_neox.layers

    def passes(self, records):
        records = sorted(records, key=len) if self.feeding == "sorted" else records
        return [records[start : start + RECORDS_A_PASS] for start in range(0, len(records), RECORDS_A_PASS)]

    def __call__(self, records):
        length = max(map(len, records)) if self.feeding == "sorted" else CONTEXT
        labels = torch.stack([pad(record, (0, length - len(record)), value=-100) for record in records]).to(DEVICE)
        ids = labels.masked_fill(labels < 0, NHIRD_CODES - 1)
        if self.task != "pretrain":
            return self.network(ids).logits[:, 0]
        return self.mean_loss(ids, labels) * (sum(map(len, records)) - len(records))

    def mean_loss(self, ids, labels):
        return self.cross_entropy(self.network(ids).logits, labels)

    def cross_entropy(self, logits, labels):
        return self.network.loss_function(logits, labels, logits.shape[-1])


class LitGPT(HuggingFace):
    def build(self, shape):
        from litgpt import GPT, Config

        sizes = {"n_layer": shape.layers, "n_embd": shape.width, "n_head": shape.heads, "block_size": CONTEXT}
        return GPT(Config(**sizes, vocab_size=NHIRD_CODES, padding_multiple=128, rotary_percentage=0.25))

    def blocks(self):
        return self.network.transformer.h

    def mean_loss(self, ids, labels):
        return self.cross_entropy(self.network(ids), pad(labels[:, 1:], (0, 1), value=-100))

    def cross_entropy(self, logits, targets):
        from litgpt.utils import chunked_cross_entropy

        return chunked_cross_entropy(logits, targets, **{"chunk_size": 0} if CUDA else {})  # the compiler fuses it


def contender_of(name, size, task):
    config = load_config(f"fm_{size}", [f"model.output_layer={name}"] if name in ("exact", "adaptive") else [])
    peer, _, feeding = name.partition("-")
    return {"gptneox": HuggingFace, "litgpt": LitGPT}[peer](config, task, feeding) if feeding else Ours(config, task)


def in_full_blocks(records):
    """As many blocks as there are records, filled with those records over and over."""
    return list(torch.cat(3 * records).split(CONTEXT)[: len(records)])


def bytes_in_use():
    return 0 if CUDA else int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def peak_bytes():
    return torch.cuda.max_memory_allocated() if CUDA else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main(task, name, size, steps, cache):
    import transformers.models.gpt_neox.modeling_gpt_neox  # noqa: F401  so that no contender's memory counts it

    torch.manual_seed(0)
    batches, (held_out,) = simulated_records(cache, "train", int(steps) + 1), simulated_records(cache, "tuning", 1)
    if name.endswith("-packed"):
        batches = [in_full_blocks(records) for records in batches]
    before, contender = bytes_in_use(), contender_of(name, size, task)
    network, bf16 = contender.network.to(DEVICE).train(task != "score"), hardware.has_bf16(DEVICE)
    optimizer = torch.optim.AdamW(network.parameters(), lr=5e-4, betas=(0.9, 0.95), fused=True)

    def loss_of(records, learn):
        total = torch.zeros((), device=DEVICE)
        for part in contender.passes(records):
            with torch.set_grad_enabled(learn), torch.autocast(DEVICE.type, torch.bfloat16, enabled=bf16):
                loss = contender(part).float()
            if task != "pretrain":
                loss = binary_cross_entropy_with_logits(loss, torch.ones_like(loss), reduction="sum")
            loss = loss / (sum(map(len, records)) - len(records))
            total += loss.detach()
            if learn:
                loss.backward()
        if learn:
            sharding.clip_gradients(network, 1.0)
            optimizer.step()
            optimizer.zero_grad()
        return total.item()

    for records in batches[:2] if CUDA else [[max(batches[0], key=len)]]:
        loss_of(records, task != "score")  # makes Adam's state, and compiles
    contender.flops, started, seconds, curve = 0, perf_counter(), 0, []
    for step, records in enumerate(batches[1:], start=1):
        loss_of(records, task != "score")
        if step == int(steps) or (int(steps) > 8 and step % 4 == 0):
            seconds += perf_counter() - started
            flops = contender.flops
            curve += [(round(seconds, 1), round(loss_of(held_out, False), 3))] if int(steps) > 8 else []
            contender.flops, started = flops, perf_counter()
    stored = sum(weight.numel() for weight in network.parameters()) * (4 if task == "score" else 12)
    figures = {
        "tokens_per_second": round(sum(len(record) for records in batches[1:] for record in records) / seconds),
        "working_gb": round((peak_bytes() - before - stored) / 1e9, 2),
        "mfu": round(flops / seconds / hardware.peak_flops(DEVICE, bf16), 2) or None,
        "seconds_and_held_out_loss": curve or None,
    }
    print(json.dumps({name: value for name, value in figures.items() if value is not None}))


if __name__ == "__main__":
    main(*sys.argv[1:])
