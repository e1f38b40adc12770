"""The trap models and a real network, through the command and scored without the product."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from pipeline import load_recipe, run
from tests.graphs import decibels, infer

TRAPS = [
    "concat_ranges",
    "constant_node_weights",
    "conv1d_asym_dilated_groups",
    "convtranspose_groups",
    "dead_channel",
    "fixed_batch_reshape",
    "fp16_overflow",
    "gemm_alpha_transb0",
    "gru_spectral_mask",
    "if_subgraph",
    "mask_minus_1e9",
    "old_opset_initializer_inputs",
    "pad_constant_value",
    "shared_weight_bias",
    "tiny_weight_large_bias",
    "u8s8_saturation",
]

RECIPE = """
[database]
Type=NPZ_Database
DataPath={folder}/samples.npz
[sp]
[onnx]
Input=sp
Type=ONNX
File={folder}/model.onnx
[quantization]
MinSqnr=30
"""


def stored_values(graph):
    inner = [each.g for node in graph.node for each in node.attribute if each.HasField("g")]
    tensors = [(t.data_type, np.prod(t.dims)) for t in graph.initializer if len(t.dims) > 1]
    return tensors + [each for subgraph in inner for each in stored_values(subgraph)]


@pytest.mark.parametrize("trap", TRAPS)
def test_each_trap_meets_30_db_with_8_bit_weights(trap, corpus, tmp_path):
    folder = corpus / "traps" / trap
    (tmp_path / "r.ini").write_text(RECIPE.format(folder=folder))

    run(tmp_path / "r.ini", out=tmp_path / "out")

    export, samples = onnx.load(tmp_path / "out/onnx/model.onnx"), np.load(folder / "samples.npz")["x"]
    (expected,), (actual,) = infer(onnx.load(folder / "model.onnx"), samples), infer(export, samples)
    stored = stored_values(export.graph)
    narrow = sum(size for kind, size in stored if kind in (onnx.TensorProto.INT8, onnx.TensorProto.UINT8))
    assert decibels(expected, actual) >= 30
    assert narrow >= sum(size for _, size in stored) / 2
    if trap == "concat_ranges":
        assert decibels(expected[:, 4:], actual[:, 4:]) >= 30


@pytest.mark.parametrize(("case", "best_peer_db"), [("sound1d", 17.8), ("kws_dscnn", 26.0)])
def test_the_audio_models_beat_every_peer_with_all_layers_in_int8(case, best_peer_db, shared, tmp_path, request):
    recipe = request.config.rootpath / "configs/corpus" / f"{case}.ini"
    run(load_recipe(recipe, {"CORPUS": str(shared / "corpus")}), out=tmp_path)

    command = [sys.executable, shared / "tools/score.py", case, tmp_path / "onnx/model.onnx"]
    score = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    assert score["int8_layers"] == score["layers"]
    assert score["sqnr_db"] > best_peer_db + 3
    assert score["top1"] > score["float_top1"] - 2.5
