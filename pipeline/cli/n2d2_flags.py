"""What N2D2's flags mean here: recipe keys, and the folder that N2D2 would write."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.support.errors import QuantiniError

_log = logging.getLogger(__name__)

_EXPORT_TYPES = {"ONNX": "ONNX", "C": "C", "CPP": "C"}
_OTHER_EXPORTS = {"CPP_TENSORRT": "add an export with Type=TensorRT to the recipe, and use `quantini run`"}
_PRECISIONS = {8: "Int8", -16: "Float16", -32: "Float32"}
_OTHER_WIDTHS = {
    16: "for 16-bit activations with 8-bit weights, add --set quantization.Profile=Int16Activations to -nbbits 8",
    4: "for 4-bit weights with 8-bit activations, add --set quantization.Profile=Int4Weights to -nbbits 8",
}

Setting = tuple[str, str, str]
"""A key, its value, and the flag that stands for them."""


@dataclass(frozen=True)
class Flags:
    """None is a flag that was not given: the recipe's own key then stands, or else its default."""

    recipe: Path
    seed: int = 0
    weights: str | None = None
    test: bool = False
    nb_test: int = -1
    export: str | None = None
    nbbits: int = 8
    calib: int = 0
    calib_only: bool = False
    wt_clipping_mode: str | None = None
    act_clipping_mode: str | None = None
    act_quantile_value: str | None = None
    act_rescaling_mode: str | None = None
    act_rescale_per_output: bool | None = None
    no_unsigned: bool = False
    no_cle: bool = False
    db_export: int = 0

    def __post_init__(self) -> None:
        if not (self.test or self.export or self.calib or self.calib_only):
            fix = f"use `quantini run {self.recipe}`, or N2D2's -test or -export TYPE"
            raise QuantiniError("the command line asks for nothing", fix=fix)
        if self.weights not in (None, "/dev/null", "NUL", "nul"):
            fix = "export those weights to ONNX, and pass -w /dev/null"
            raise QuantiniError("-w with a weights folder is not supported: weights come from the ONNX file", fix=fix)
        if self.export and self.export.upper() not in _EXPORT_TYPES:
            fix = _OTHER_EXPORTS.get(self.export.upper(), f"use one of {', '.join(_EXPORT_TYPES)}")
            raise QuantiniError(f"-export {self.export} is not supported", fix=fix)
        if self.nbbits not in _PRECISIONS:
            fix = _OTHER_WIDTHS.get(self.nbbits, "use 8, or -16 or -32 for floats")
            raise QuantiniError(f"-nbbits {self.nbbits} is not supported", fix=fix)
        if self.nbbits < 0 and self.export_type == "C":
            message = f"-export {self.export} with -nbbits {self.nbbits} is not supported: the C export is integer"
            raise QuantiniError(message, fix="use -nbbits 8, or -export ONNX")
        if self.wt_clipping_mode == "KL-Divergence":
            raise QuantiniError("-wt-clipping-mode KL-Divergence is not supported", fix="use None or MSE")

    @property
    def export_type(self) -> str:
        return _EXPORT_TYPES[self.export.upper()] if self.export else "ONNX"

    @property
    def export_name(self) -> str:
        """Named as recipes usually name it, so that their own keys for it, such as MaxRam, still count."""
        return self.export_type.lower()

    @property
    def quantizes(self) -> bool:
        return self.nbbits > 0 and bool(self.export or self.calib or self.calib_only)

    @property
    def folder(self) -> str:
        """What N2D2 writes in the working directory; empty for a plain test."""
        width = f"int{self.nbbits}" if self.nbbits > 0 else f"float{-self.nbbits}"
        if self.calib_only:
            return f"calib_{self.recipe.name}_{width}"
        return f"export_{self.export.upper()}_{width}" if self.export else ""

    def settings(self) -> Iterator[Setting]:
        section, asked = f"export.{self.export_name}", f"-export {self.export}" if self.export else "-test"
        yield f"{section}.Type", self.export_type, asked
        if self.export_type == "ONNX":
            plain_test = self.nbbits > 0 and not self.quantizes
            yield (
                f"{section}.Precision",
                "Float32" if plain_test else _PRECISIONS[self.nbbits],
                f"-nbbits {self.nbbits}",
            )
        elif self.act_rescaling_mode:
            yield f"{section}.Rescaling", self.act_rescaling_mode, f"-act-rescaling-mode {self.act_rescaling_mode}"
        yield "database.Convention", "N2D2", "N2D2's command line"
        if self.seed:  # N2D2 takes 0 from the clock, which no one can repeat.
            yield "database.Seed", str(self.seed), f"-seed {self.seed}"
        if self.nb_test >= 0:
            yield "database.TestSamples", str(self.nb_test), f"-nb-test {self.nb_test}"
        yield from self._calibration()

    def warn(self) -> None:
        if self.quantizes and not self.calib:
            _log.warning("N2D2 skips calibration without -calib, which spoils an int8 export; calibrating all the same")
        if self.export_type == "ONNX" and self.act_rescaling_mode not in (None, "Floating-point"):
            _log.warning("-act-rescaling-mode is not supported for ONNX, whose runtimes rescale in their own way")
        if self.db_export:
            _log.warning("-db-export is not supported: `quantini stimuli %s --to FILE` writes stimuli", self.recipe)

    def _calibration(self) -> Iterator[Setting]:
        if self.calib:
            yield "calibration.Samples", str(self.calib), f"-calib {self.calib}"
        if mode := self.act_clipping_mode:
            yield "calibration.Method", "MinMax" if mode == "None" else mode, f"-act-clipping-mode {mode}"
        if self.act_quantile_value:
            yield "calibration.Quantile", self.act_quantile_value, f"-act-quantile-value {self.act_quantile_value}"
        if self.wt_clipping_mode:
            yield "quantization.WeightClipping", self.wt_clipping_mode, f"-wt-clipping-mode {self.wt_clipping_mode}"
        if self.no_cle:
            yield "quantization.Equalize", "0", "-no-cle"
        profiles = {"Symmetric": "-no-unsigned"} if self.no_unsigned else {}
        if self.act_rescale_per_output is False:
            profiles["PerTensor"] = "-act-rescale-per-output 0"
        if profiles:
            yield "quantization.Profile", " ".join(profiles), " ".join(profiles.values())
