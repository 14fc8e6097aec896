"""pool_torch.stream and libpool.load, against transformers and safetensors."""

import json
import os
from pathlib import Path

import libpool
import pytest
import torch
import transformers
from accelerate import init_empty_weights
from pool_torch import stream, stream_stats
from safetensors.torch import load_file, save_file
from torch.nn.functional import linear
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, conversion_mapping
from transformers.core_model_loading import Concatenate, WeightConverter

SMOLLM = Path(os.environ["POOL_MODELS"]) / "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = json.loads((Path(__file__).parents[1] / "models/greedy_tokens.json").read_text())["cases"]


def test_smollm_gives_the_same_tokens_in_a_third_of_its_size():
    budget = (SMOLLM / "model.safetensors").stat().st_size // 3
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(SMOLLM)).eval()
    stream(model, SMOLLM, budget)
    prompt = torch.tensor([CASES[0]["prompt_ids"]])
    ours, theirs = (
        it.generate(prompt, max_new_tokens=16, do_sample=False)
        for it in (model, AutoModelForCausalLM.from_pretrained(SMOLLM))
    )
    assert torch.equal(ours, theirs) and ours.numel() == prompt.numel() + 16
    assert stream_stats(model).peak_held <= budget


def tiny_llama():
    sizes = {"hidden_size": 192, "intermediate_size": 256, "num_attention_heads": 4}
    return transformers.LlamaConfig(
        **sizes, vocab_size=2000, num_hidden_layers=2, tie_word_embeddings=True
    )


def tiny_gpt2():
    return transformers.GPT2Config(n_embd=128, n_layer=3, n_head=4, vocab_size=3000)


@pytest.mark.parametrize("configure", [tiny_llama, tiny_gpt2])
@pytest.mark.parametrize("emptily", [lambda: torch.device("meta"), init_empty_weights])
@pytest.mark.parametrize(
    ("saved", "made"), [(AutoModel, AutoModelForCausalLM), (AutoModelForCausalLM, AutoModel)]
)
def test_a_checkpoint_with_or_without_the_prefix(tmp_path, configure, emptily, saved, made):
    saved.from_config(configure()).save_pretrained(tmp_path, max_shard_size="1MB")
    with emptily():
        model = made.from_config(configure()).eval()
    stream(model, tmp_path, "1200K")
    ids = torch.randint(2000, (2, 9))
    assert model.device == torch.device("cpu")
    with torch.inference_mode():
        torch.testing.assert_close(model(ids)[0], made.from_pretrained(tmp_path)(ids)[0])


def tiny_mixture(kind, experts="eager"):
    sizes = {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_local_experts": 16,
        "vocab_size": 100,
    }
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4}
    return kind(**sizes, **heads, num_hidden_layers=1, experts_implementation=experts)


def save_and_stream(config, folder, budget="800K"):
    whole = AutoModelForCausalLM.from_config(config).eval()
    whole.save_pretrained(folder)
    with torch.device("meta"):
        return whole, stream(AutoModelForCausalLM.from_config(config).eval(), folder, budget)


def test_experts_that_transformers_renames_are_loaded_one_by_one(tmp_path):
    whole, model = save_and_stream(tiny_mixture(transformers.GraniteMoeConfig), tmp_path)
    assert libpool.Weights(tmp_path).tensors.keys() != whole.state_dict().keys()
    torch.testing.assert_close(model(torch.tensor([[1, 2]]))[0], whole(torch.tensor([[1, 2]]))[0])


@pytest.mark.parametrize(
    ("experts", "budget"), [("eager", "400K"), ("batched_mm", "800K"), ("grouped_mm", "2M")]
)
def test_experts_that_transformers_fuses(tmp_path, experts, budget):
    config = tiny_mixture(transformers.MixtralConfig, experts)
    whole, model = save_and_stream(config, tmp_path, budget)
    assert "model.layers.0.block_sparse_moe.experts.15.w3.weight" in libpool.load(tmp_path)
    for ids in (torch.tensor([[7]]), torch.arange(40)[None]):
        with torch.no_grad():
            torch.testing.assert_close(model(ids)[0], whole(ids)[0], atol=1e-6, rtol=1e-5)
        torch.testing.assert_close(model(ids)[0], whole(ids)[0], atol=1e-6, rtol=1e-5)


def test_any_view_of_fused_experts_is_right_and_loads_only_its_own(tmp_path):
    models = save_and_stream(tiny_mixture(transformers.MixtralConfig), tmp_path)
    whole, streamed = (it.model.layers[0].mlp.experts.gate_up_proj.detach() for it in models)
    before, x = stream_stats(models[1]).bytes_loaded, torch.randn(3, 64)
    torch.testing.assert_close(linear(x, streamed[10]), linear(x, whole[10]))
    assert stream_stats(models[1]).bytes_loaded - before == whole[10].nbytes
    for pick in (
        lambda it: it[9:12, 100:140, ::3].clone(),
        lambda it: it[2] + it[11],
        lambda it: it[torch.tensor([15, 0, 15])],
        lambda it: linear(x, it[3, 100:]),
        lambda it: linear(x, it[3:5].flatten(0, 1)),
        lambda it: linear(x.repeat(1, 2), it[3].view(-1, 128)),
    ):
        torch.testing.assert_close(pick(streamed), pick(whole))


# Of unequal sizes, and not in order of name.
PIECES = {
    "embed_tokens": {"old_tokens": 1990, "new_tokens": 10},
    "qkv_proj": {"q_proj": 128, "k_proj": 32, "v_proj": 32},
    "gate_up_proj": {"gate_proj": 300, "spare_proj": 0, "up_proj": 300},
}


@pytest.fixture
def in_pieces(monkeypatch):
    """A model, an empty one like it, and a checkpoint that transformers would concatenate."""
    sizes = {"hidden_size": 128, "intermediate_size": 300, "vocab_size": 2000, "pad_token_id": 0}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 1}
    config = transformers.Phi3Config(**sizes, **heads, num_hidden_layers=1, eos_token_id=1)
    whole = AutoModelForCausalLM.from_config(config).eval()
    tensors, rules = whole.state_dict(), []
    for joined, pieces in PIECES.items():
        [name] = (name for name in tensors if joined in name)
        for piece, rows in zip(pieces, tensors.pop(name).split(list(pieces.values()))):
            tensors[name.replace(joined, piece)] = rows.clone()
        patterns = [rf"\.{piece}.weight" for piece in pieces]
        rules.append(WeightConverter(patterns, f".{joined}.weight", [Concatenate(dim=0)]))
    monkeypatch.setattr(conversion_mapping, "get_model_conversion_mapping", lambda _: rules)
    with torch.device("meta"):
        return whole, AutoModelForCausalLM.from_config(config).eval(), tensors


@pytest.mark.parametrize("budget", ["200K", "600K", "8M"])
def test_tensors_that_transformers_concatenates(tmp_path, in_pieces, budget):
    whole, model, tensors = in_pieces
    save_file(tensors, tmp_path / "model.safetensors")
    stream(model, tmp_path, budget)
    for ids in (torch.tensor([[1999, 3, 1989, 1990]]), torch.arange(1400, 2000)[None]):
        with torch.no_grad():
            torch.testing.assert_close(model(ids)[0], whole(ids)[0])
    ours, theirs = (it.model.layers[0].self_attn.qkv_proj.weight for it in (model, whole))
    for rows in (slice(128, 160), slice(120, 170), slice(127, 192, 16), 160):
        assert torch.equal(ours[rows].clone(), theirs[rows])


def test_a_piece_may_be_absent_if_the_rest_make_the_tensor(tmp_path, in_pieces):
    whole, model, tensors = in_pieces
    del tensors["model.layers.0.mlp.spare_proj.weight"]
    save_file(tensors, tmp_path / "model.safetensors")
    ids = torch.tensor([[1, 2]])
    torch.testing.assert_close(stream(model, tmp_path)(ids)[0], whole(ids)[0])


KEY = "model.layers.0.self_attn.k_proj.weight"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda it: it.pop(KEY), "qkv_proj.weight has the shape"),
        (lambda it: it.update({KEY: it[KEY].half()}), "cannot be made of"),
        (lambda it: it.update({KEY: it[KEY].view(64, 64)}), "cannot be made of"),
    ],
)
def test_pieces_that_do_not_make_the_tensor_are_refused(tmp_path, in_pieces, spoil, message):
    _, model, tensors = in_pieces
    spoil(tensors)
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=message):
        stream(model, tmp_path)


EXPERT = "model.layers.0.block_sparse_moe.experts.3.w1.weight"
QUERY = "model.layers.0.self_attn.q_proj.weight"


def quantise(tensors, names):
    for name in names:
        tensors[name] = tensors[name].to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = torch.ones(1, 1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda it: it.pop(EXPERT), "lacks some .*gate_up_proj"),
        (lambda it: it.update({EXPERT: it[EXPERT][1:]}), "different shapes"),
        (lambda it: it.update({EXPERT: it[EXPERT].half()}), "cannot be made of"),
        (lambda it: quantise(it, [QUERY]), "q_proj.weight is quantised"),
        (lambda it: quantise(it, [name for name in it if ".w2." in name]), "w2.* is quantised"),
    ],
)
def test_damaged_experts_and_scaled_weights_are_refused(tmp_path, spoil, message):
    model = AutoModelForCausalLM.from_config(tiny_mixture(transformers.MixtralConfig))
    model.save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    spoil(tensors)
    save_file(tensors, tmp_path / "spoilt.safetensors")
    with pytest.raises(ValueError, match=message):
        stream(model, tmp_path / "spoilt.safetensors")


def test_load_has_the_dtypes_that_numpy_lacks(tmp_path):
    names = "bool bfloat16 float8_e4m3fn float8_e5m2 float8_e8m0fnu float4_e2m1fn_x2 uint16"
    names += " float8_e4m3fnuz float8_e5m2fnuz"
    bits = torch.randint(2, (3, 8), dtype=torch.uint8)
    tensors = {name: bits.clone().view(getattr(torch, name)) for name in names.split()}
    tensors |= {"scalar": torch.tensor(1.5).bfloat16(), "empty": torch.ones(2, 0)}
    save_file(tensors, tmp_path / "model.safetensors")
    loaded = libpool.load(tmp_path, torch.device("cpu"))
    for name, theirs in load_file(tmp_path / "model.safetensors").items():
        ours = torch.from_dlpack(loaded[name])
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert torch.equal(ours.flatten().view(torch.uint8), theirs.flatten().view(torch.uint8))
