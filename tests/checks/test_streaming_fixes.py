"""Following the fixes for a streaming model's sizes ends the errors, from any first attempt."""

import re

import numpy as np
import pytest
import soundfile

from pipeline.checks.recipe import check_recipe, load_recipe
from pipeline.support.errors import RecipeError
from tests.recipes import desk_fixture, parse_model  # noqa: F401

MODELS = {
    "1,30,1,40": [{"FrameAxis": "1", "FrameLength": "1", "Context": "29"}, {"FrameLength": "1", "Context": "29"}],
    "1,1,40": [{}],
    "1,40": [{}],
    "1,40,3": [{}],
    "1,3,40,1": [{}],
}
SIZES = [{}, {"Size": "40 1 1"}, {"Size": "40 30 1"}, {"Shape": "30 1 40"}, {"Shape": "-1 40"}, {"Shape": "40 -1"}]


def follow(fix, sections):
    if removed := re.match(r"remove (\w+)", fix):
        del sections["sp"][removed[1]]
        return
    assert fix.startswith("write "), fix
    for key, value, section in re.findall(r"(\w+)=(\w+)(?: in \[(\w+)\])?", fix):
        sections[section or ("sp.Transformation" if key == "TimeAxis" else "net")][key] = value


@pytest.mark.parametrize("lengths", [(4000, 4000), (4000, 5000)])
@pytest.mark.parametrize(("shape", "keys"), [(shape, keys) for shape, each in MODELS.items() for keys in each])
def test_the_fixes_lead_to_a_recipe_that_feeds_time_along_time(desk, lengths, shape, keys):
    (desk.folder / "long").mkdir()
    for index, length in enumerate(lengths):
        soundfile.write(f"long/{index}.wav", np.random.default_rng(0).uniform(-1, 1, length), 16000)
    signature = f"(float[{shape}] x, float[1,4] h) => (float[{shape}] y, float[1,4] hn)"
    desk.save(parse_model(f"g {signature} {{ y = Neg(x) \n hn = Neg(h) }}"))
    for size, axis in ((size, axis) for size in SIZES for axis in ("Rows", "Columns")):
        sections = {
            "database": {"Type": "DIR_Database", "DataPath": "long", "Learn": "0", "Validation": "0.5"},
            "sp": dict(size),
            "sp.Transformation": {"Type": "MelSpectrogramTransformation", "Bands": "40", "TimeAxis": axis},
            "net": {"Input": "sp", "Type": "ONNX", "File": "model.onnx", "State": "h=hn", **keys},
        }
        fixes = []
        while len(fixes) < 4:
            desk.write("".join(f"[{n}]\n" + "".join(f"{k}={v}\n" for k, v in s.items()) for n, s in sections.items()))
            try:
                checked = check_recipe(load_recipe("r.ini"), deep=lambda _: False)
                break
            except RecipeError as error:
                fixes.append(error.problems[0].fix)
                follow(fixes[-1], sections)
        assert len(fixes) < 4, fixes
        item = checked.stimuli.scoring_items()[0]
        recording = checked.feeds(checked.stimuli.load(item, checked.stimuli.scoring_split))["x"]
        assert checked.stream.framing.steps(recording) == 1 + soundfile.info(item.path).frames // 512, (size, fixes)
