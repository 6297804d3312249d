import stat

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from pyarrow import csv
from safetensors.torch import load_file
from torch.utils.data import default_convert
from transformers import AutoModel, AutoModelForCausalLM

from catchfm.errors import UserError
from catchfm.explain.embeddings import Embedder
from catchfm.testing import planted
from catchfm.tools.export import command as export
from tests.plugins.small import PLAIN

ONLY_PRETRAINED = PLAIN, "train.max_steps=0", "model.output_layer=exact", "model.layers=2", "model.heads=2"


def hugging_face_inputs(tokens):
    ids = torch.as_tensor(tokens.ids)[None]
    # Without a mask, transformers takes repeated positions for the starts of packed sequences.
    return {"input_ids": ids, "position_ids": torch.as_tensor(tokens.positions)[None], "attention_mask": ids * 0 + 1}


def vectors_of(table):
    return np.stack(table["embedding"].to_numpy(zero_copy_only=False))


@torch.no_grad()
def test_a_pretrained_decoder_gives_the_same_logits_and_eos_states(finished, tmp_path):
    run = finished("fm", *ONLY_PRETRAINED)
    export(run.path, hugging_face=tmp_path, embeddings=tmp_path / "e.parquet")
    theirs, report = AutoModelForCausalLM.from_pretrained(tmp_path / "pretrained", output_loading_info=True)
    assert not any(report.values())

    plugin = type(finished("fm").model)(run.saved.config, run.saved.vocabulary)
    ours = plugin.build_pretraining()
    ours.load_state_dict(load_file(run.path / "model" / "weights.safetensors"), assign=True)
    tokens = default_convert(plugin.view()(run.of_split("held_out").samples.cut(np.array([1]))))
    assert len(tokens.positions.unique()) < len(tokens.positions)
    output = theirs(**hugging_face_inputs(tokens), output_hidden_states=True)
    torch.testing.assert_close(output.logits[0], ours.gpt_neox(tokens) @ ours.embed_out.weight.T, atol=1e-5, rtol=1e-4)
    exported = vectors_of(pq.read_table(tmp_path / "e.parquet"))
    np.testing.assert_allclose(exported[1], output.hidden_states[-1][0, -1].detach(), atol=1e-5)


@torch.no_grad()
def test_a_fine_tuned_or_adaptive_decoder_gives_the_same_states(finished, tmp_path, capsys):
    run = finished("fm", PLAIN)
    export(run.path, hugging_face=tmp_path)
    assert "no form for an adaptive output layer" in capsys.readouterr().out
    assert "embed_out.clusters" in load_file(tmp_path / "pretrained" / "head.safetensors")
    history = run.of_split("held_out").samples.cut(np.array([planted.LONG_HISTORY]))
    tokens = default_convert(run.model.view()(history))
    theirs = AutoModel.from_pretrained(tmp_path / "fine_tuned")(**hugging_face_inputs(tokens)).last_hidden_state[0]
    torch.testing.assert_close(theirs, run.model.network.gpt_neox(tokens), atol=1e-4, rtol=1e-4)

    names = csv.read_csv(tmp_path / "fine_tuned" / "tokens.csv")["code"].take(tokens.ids.numpy()).to_pylist()
    sex = "female" if history.sex[0] == 1 else "male"
    assert names[:2] == [f"AGE/{history.age[0] // 5 * 5:.0f}", f"SEX/{sex}"]
    assert names[-2:] == [run.model.vocabulary.codes[history.codes[-1]], "EOS"]


def test_the_papers_readout_embeds_as_the_eos_state(fitted):
    trained, samples = fitted("fm")
    model = type(trained)(type(trained.config)(**vars(trained.config) | {"readout": "eos"}), trained.vocabulary)
    model.network = model.build().to_empty(device="cpu")
    for name, module in model.network.named_modules():
        model.initialise(name, module)
    histories = samples.cut(np.arange(20))
    states = model.network.gpt_neox(default_convert(model.view()(histories)), only_last=True)
    np.testing.assert_allclose(Embedder(model)(histories), states.detach(), atol=1e-5)


@pytest.mark.parametrize("name", ["lumic", "retain", "stagenet"])
def test_the_score_is_linear_in_the_embedding(fitted, name):
    model, samples = fitted(name)
    embedder, histories = Embedder(model), samples.cut(np.arange(20))
    assert np.ptp(model.score(histories) - embedder(histories) @ embedder.readout) < 1e-4


def test_embeddings_are_private_and_in_the_order_of_their_rows(finished, tmp_path):
    run, file = finished("fm"), tmp_path / "embeddings.parquet"
    export(run.path, embeddings=file, split="tuning")
    table, people = pq.read_table(file), run.of_split("tuning")
    assert table["subject_id"].to_pylist() == [str(number) for number in people.rows["subject_id"].to_pylist()]
    np.testing.assert_allclose(vectors_of(table)[[37]], Embedder(run.model)(people.samples.cut([37])), atol=1e-4)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_export_overwrites_nothing_of_the_run(finished):
    path = finished("fm").path
    with pytest.raises(UserError, match="holds a catchfm model"):
        export(path, hugging_face=path)
    with pytest.raises(UserError, match=r"new \.parquet file"):
        export(path, embeddings=path / "predictions.parquet")


def test_only_the_decoder_has_a_checkpoint(finished, tmp_path):
    with pytest.raises(UserError, match="this run is lumic"):
        export(finished("lumic").path, hugging_face=tmp_path)
