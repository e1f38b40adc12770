"""Quantizes two transformers with default settings. Prints a Markdown table.

    python benchmarks/other_families.py CORPUS FOLDER

Needs `pip install huggingface_hub safetensors 'tokenizers<1'`. The models come from huggingface.co; they, their data
and their recipes are left in FOLDER.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import soundfile
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parent.parent
MINILM = "Xenova/all-MiniLM-L6-v2"
TOKENS = 48
WIDTH, HEADS, FRAMES = 384, 6, 1500

MINILM_RECIPE = """
[database]
Type=NPZ_Database
DataPath=sentences.npz
Validation=0.5
[sp]
[onnx]
Input=sp
Type=ONNX
File="{model}"
"""

# Whisper's features are (log10(mel) + 4) / 4, floored 8 decades under the peak.
WHISPER_RECIPE = """
[database]
Type=DIR_Database
DataPath=recordings
Learn=0
Validation=0.5
[sp]
Shape=80 3000
[sp.Transformation-mel]
Type=MelSpectrogramTransformation
FftLength=400
Hop=160
Bands=80
BorderType=MinusOneReflectBorder
[sp.Transformation-frames]
Type=SliceExtractionTransformation
Width=3000
Height=0
[sp.Transformation-log]
Type=LogTransformation
LogScale=PowerDb
TopDb=80
[sp.Transformation-range]
Type=RangeAffineTransformation
FirstOperator=Plus
FirstValue=40
SecondOperator=Divides
SecondValue=40
[onnx]
Input=sp
Type=ONNX
File=encoder.onnx
"""


def minilm(corpus, folder):
    """The sentences are those of this project's licence."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    clauses = re.split(r"[.;:,]\s", " ".join((ROOT / "LICENSE").read_text().split()))
    encoded = tokenizer.encode_batch(sorted({clause for clause in clauses if len(clause.split()) >= 5}))
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    arrays = {name: np.array([getattr(each, field) for each in encoded], np.int64) for name, field in fields.items()}
    np.savez(folder / "sentences.npz", **arrays)
    return MINILM_RECIPE.format(model=hf_hub_download(MINILM, "onnx/model.onnx"))


def whisper(corpus, folder):
    """Each recording is 30 different one-second clips."""
    onnx.save(WhisperEncoder().build(), folder / "encoder.onnx")
    clips = sorted(corpus.glob("speech_commands/[a-z]*/*.wav"))
    (folder / "recordings").mkdir(exist_ok=True)
    for index, chosen in enumerate(np.random.default_rng(0).permutation(len(clips))[: 16 * 30].reshape(16, 30)):
        sound = np.concatenate([soundfile.read(clips[each])[0] for each in chosen])
        soundfile.write(folder / f"recordings/{index:02}.wav", np.pad(sound, (0, 480_000 - len(sound))), 16000)
    return WHISPER_RECIPE


class WhisperEncoder:
    """Writes the encoder of openai/whisper-tiny as ONNX, in the operators that PyTorch exports at opset 17."""

    def __init__(self):
        stored = load_file(hf_hub_download("openai/whisper-tiny", "model.safetensors"))
        self.weights = {name.removeprefix("model.encoder."): values for name, values in stored.items()}
        self.nodes, self.constants = [], []

    def op(self, kind, *inputs, name=None, **attributes):
        name = name or f"{kind}_{len(self.nodes)}"
        names = [each if isinstance(each, str) else f"{name}.{index}" for index, each in enumerate(inputs)]
        arrays = ((each, label) for each, label in zip(inputs, names, strict=True) if not isinstance(each, str))
        self.constants += [numpy_helper.from_array(np.asarray(each), label) for each, label in arrays]
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def parameters(self, name):
        return [self.weights[key] for key in (f"{name}.weight", f"{name}.bias") if key in self.weights]

    def linear(self, x, name):
        weight, *bias = self.parameters(name)
        return (
            self.op("Add", self.op("MatMul", x, weight.T), *bias, name=name) if bias else self.op("MatMul", x, weight.T)
        )

    def norm(self, x, name):
        return self.op("LayerNormalization", x, *self.parameters(name), name=name)

    def gelu(self, x):
        gate = self.op("Add", self.op("Erf", self.op("Div", x, np.float32(2**0.5))), np.float32(1))
        return self.op("Mul", self.op("Mul", x, gate), np.float32(0.5))

    def heads(self, x, order):
        return self.op("Transpose", self.op("Reshape", x, np.array([0, 0, HEADS, WIDTH // HEADS])), perm=order)

    def attention(self, x, name):
        queries = self.op("Mul", self.linear(x, f"{name}.q_proj"), np.float32((WIDTH // HEADS) ** -0.5))
        keys, values = self.linear(x, f"{name}.k_proj"), self.linear(x, f"{name}.v_proj")
        scores = self.op("MatMul", self.heads(queries, [0, 2, 1, 3]), self.heads(keys, [0, 2, 3, 1]))
        mixed = self.op("MatMul", self.op("Softmax", scores), self.heads(values, [0, 2, 1, 3]))
        joined = self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), np.array([0, 0, WIDTH]))
        return self.linear(joined, f"{name}.out_proj")

    def build(self):
        x = "features"
        for name, stride in ("conv1", 1), ("conv2", 2):
            x = self.gelu(self.op("Conv", x, *self.parameters(name), pads=[1, 1], strides=[stride], name=name))
        x = self.op("Add", self.op("Transpose", x, perm=[0, 2, 1]), self.weights["embed_positions.weight"])
        for layer in (f"layers.{index}" for index in range(4)):
            x = self.op("Add", x, self.attention(self.norm(x, f"{layer}.self_attn_layer_norm"), f"{layer}.self_attn"))
            hidden = self.gelu(self.linear(self.norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1"))
            x = self.op("Add", x, self.linear(hidden, f"{layer}.fc2"))
        inputs = [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["batch", 80, 2 * FRAMES])]
        outputs = [
            helper.make_tensor_value_info(self.norm(x, "layer_norm"), TensorProto.FLOAT, ["batch", FRAMES, WIDTH])
        ]
        graph = helper.make_graph(self.nodes, "whisper_encoder", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def row(title, recipe, python):
    out = recipe.with_suffix("")
    subprocess.run([python, "-m", "pipeline", "run", recipe, "--out", out], check=True, stdout=sys.stderr)
    metrics = json.loads((out / "metrics.json").read_text())
    export, found = metrics["exports"]["onnx"], metrics["quantization"]
    sqnr = min(output["sqnr_db"] for output in export["outputs"].values())
    samples = f"{metrics['data']['calibration_samples']} + {metrics['data']['scored_samples']}"
    sizes = f"{metrics['float']['bytes'] / 1e6:.1f} to {export['bytes'] / 1e6:.1f} MB"
    return f"| {title} | {samples} | {found['int8_layers']} of {found['layers']} | {sqnr:.1f} dB | {sizes} |"


MODELS = {"minilm": (MINILM, minilm), "whisper": ("openai/whisper-tiny, encoder", whisper)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--python", default=sys.executable, help="a Python with Quantini")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print("| Model | Calibrated + scored | Layers in int8 | Output SQNR | File |\n|---|---|---|---|---|", flush=True)
    for name in arguments.only:
        title, make = MODELS[name]
        recipe = arguments.folder / f"{name}.ini"
        recipe.write_text(make(arguments.corpus, arguments.folder))
        print(row(title, recipe, arguments.python), flush=True)


if __name__ == "__main__":
    main()
