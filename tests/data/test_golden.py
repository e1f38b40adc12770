"""`quantini stimuli` against N2D2's own output."""

import numpy as np
import pytest

from pipeline.cli.main import invoke

N2D2 = ("--set", "database.Convention=N2D2")
CASES = """
    apply_to centroid_crop channel_extraction_gray channel_transformation color_space_rgb csv_default_split
    data_signed_mapping dct dft_magnitude_phase dir_depth dir_ignore_masks dir_label_depth dir_load_more
    dir_unequal_classes equalize filter flip implicit_division_by_255 ini_inheritance ini_template
    ini_variables_and_expressions normalize_min_max on_the_fly_order padcrop_border_constant padcrop_border_mean
    padcrop_border_reflect padcrop_border_replicate padcrop_odd_crop padcrop_odd_pad pcm_apodization_hann
    pcm_padcrop_border_wrap pcm_rescale_16000_to_8000 pcm_rescale_short_clip range_affine_per_channel range_clipping
    rescale_aspect_fill rescale_aspect_fit reshape slice_extraction threshold trim
"""


@pytest.fixture
def golden(shared):
    return shared / "reference" / "n2d2-golden"


def written(folder, tmp_path, *options):
    assert invoke(["stimuli", str(folder / "recipe.ini"), "--to", str(tmp_path / "x.npz"), *N2D2, *options]) == 0
    return np.load(tmp_path / "x.npz")


def test_every_golden_case_is_listed(golden):
    assert sorted(path.parent.name for path in golden.glob("*/recipe.ini")) == CASES.split()


@pytest.mark.parametrize("case", CASES.split())
def test_stimuli_are_those_of_n2d2(golden, tmp_path, case):
    options = ["--set", "sp.SampleRange=Integer"] if case.startswith("pcm_") else []
    actual, expected = written(golden / case, tmp_path, *options), np.load(golden / case / "expected.npz")

    for name in ("labels", "files", "counts"):
        np.testing.assert_array_equal(actual[name], expected[name])
    tolerance = 1e-6 * np.abs(expected["stimuli"]).max()
    np.testing.assert_allclose(actual["stimuli"], expected["stimuli"], rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("case", [case for case in CASES.split() if case.startswith("pcm_")])
def test_audio_is_in_unit_range_by_default(golden, tmp_path, case):
    expected = np.load(golden / case / "expected.npz")["stimuli"] / 32768

    np.testing.assert_allclose(written(golden / case, tmp_path)["stimuli"], expected, rtol=0, atol=1e-6)
