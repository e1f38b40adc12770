import struct

import cv2
import numpy as np
import pytest
import scipy.fft
import scipy.ndimage
import scipy.signal

from pipeline.data.transforms.arithmetic import Affine, RangeAffine
from pipeline.data.transforms.color import ChannelExtraction, ColorSpace, Equalize
from pipeline.data.transforms.filters import Filter
from pipeline.data.transforms.fourier import DCT, DFT, Apodization, MagnitudePhase
from pipeline.data.transforms.levels import Normalize, RangeClipping, Threshold
from pipeline.support.errors import SectionError
from tests.data.transforms.helpers import run, run_audio

BGRA = np.random.default_rng(0).integers(0, 256, (9, 11, 4), np.uint8)
BGR = np.ascontiguousarray(BGRA[..., :3])
PLANE = np.random.default_rng(1).standard_normal((7, 13, 1))
SIZES = {"size_x": 5, "size_y": 3}


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (RangeAffine(first_operator="Divides", first_value=(2,), second_value=(-1,), truncate=True), [-2, -1, 1]),
        (RangeClipping(), [0, 3 / 7, 1]),
        (RangeClipping(range_min=1, range_max=7), [0, 0, 0.5]),
        (Normalize(norm_min=-1, norm_max=6), [-1, 2, 6]),
        (Normalize(norm="L1", norm_value=7), [-3, 0, 4]),
        (Normalize(norm="L2"), [-0.6, 0, 0.8]),
        (Normalize(norm="Linf"), [-0.75, 0, 1]),
        (Threshold(threshold=0, max_value=9), [0, 0, 9]),
        (Threshold(threshold=0, operation="BinaryInverted"), [1, 1, 0]),
        (Threshold(threshold=1, operation="Truncate"), [-3, 0, 1]),
        (Threshold(threshold=-1, operation="ToZero"), [0, 0, 4]),
        (Threshold(threshold=1, operation="ToZeroInverted"), [-3, 0, 0]),
    ],
)
def test_worked_examples(step, expected):
    np.testing.assert_allclose(run_audio([-3, 0, 4], step), expected, atol=1e-6)


def test_per_channel_normalization_gives_each_channel_the_full_range():
    result = run(BGR // np.array([1, 2, 4], np.uint8), Normalize(per_channel=True))
    assert result.max(axis=(0, 1)).tolist() == [255] * 3


def matrix_file(path, values, code):
    path.write_bytes(struct.pack("=3i", *values.shape[:2], code) + values.tobytes())
    return path


def test_affine_takes_a_float_matrixs_type_and_divides_by_zero_to_zero(tmp_path):
    mean = matrix_file(tmp_path / "mean.bin", np.full(BGR.shape, 0.5, np.float32), 5 + 8 * 2)
    spread = matrix_file(tmp_path / "spread.bin", np.float32([2, 0, 4]) * np.ones(BGR.shape, np.float32), 5 + 8 * 2)
    step = Affine(first_operator="Minus", first_value=mean, second_operator="Divides", second_value=spread)
    np.testing.assert_array_equal(run(BGR, step), (BGR - 0.5) * [0.5, 0, 0.25])


def test_affine_saturates_between_integers(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), BGR[::-1])
    step = Affine(first_operator="Minus", first_value=tmp_path / "a.png")
    np.testing.assert_array_equal(run(BGR, step), cv2.subtract(BGR, BGR[::-1].copy()))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.bin", b"abc", "ends within its header"),
        ("a.bin", struct.pack("=3i", -1, 1, 5), "not that of a matrix"),
        ("a.bin", struct.pack("=3i", 2**30, 2**30, 5), "but it has 12"),
        ("a.bin", struct.pack("=3id", 1, 1, 6, 1), "is 1x1x1, but the input is 7x13x1"),
        ("a.bin", struct.pack("=3i", 7, 13, 6) + bytes(7 * 13 * 8), "holds zeros"),
        ("a.png", b"", "not an image"),
        ("a.png", None, "No such file"),
    ],
    ids=range(7),
)
def test_a_bad_operand_file_is_refused_with_its_cause(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SectionError, match=message):
        run(PLANE, Affine(first_operator="Divides", first_value=tmp_path / name))


@pytest.mark.parametrize(
    ("space", "code"),
    [("RGB", "BGR2RGB"), ("HLS", "BGR2HLS"), ("CIELuv", "BGR2Luv"), ("RGB_to_CIELab", "RGB2Lab"),
     ("RGB_to_BGR", "RGB2BGR"), ("YCrCb_to_RGB", "YCrCb2RGB"), ("HSV_to_BGR", "HSV2BGR")],
)  # fmt: skip
def test_colour_spaces_are_opencvs_without_alpha(space, code):
    expected = cv2.cvtColor(BGR, getattr(cv2, f"COLOR_{code}"))
    np.testing.assert_array_equal(run(BGRA, ColorSpace(color_space=space)), expected)


def test_only_bgr_and_rgb_change_a_grey_image():
    grey = BGR[..., :1]
    np.testing.assert_array_equal(run(grey, ColorSpace(color_space="RGB")), np.dstack([grey] * 3))
    np.testing.assert_array_equal(run(grey, ColorSpace(color_space="HSV"), ChannelExtraction(plane="Red")), grey)


def test_clahe_takes_its_settings():
    expected = cv2.createCLAHE(2, (3, 3)).apply(BGR[..., 0].copy())
    np.testing.assert_array_equal(
        run(BGR[..., :1], Equalize(method="CLAHE", clip_limit=2, grid_size=3))[..., 0], expected
    )


@pytest.mark.parametrize(
    ("name", "scipy_name"),
    [("Hann", "hann"), ("Hamming", "hamming"), ("Blackman", "blackman"), ("Kaiser", ("kaiser", 5)),
     ("Gaussian", ("gaussian", 0.4 * 6)), ("Rectangular", "boxcar")],
)  # fmt: skip
def test_windows_are_scipys_symmetric_ones(name, scipy_name):
    expected = PLANE * scipy.signal.get_window(scipy_name, 13, fftbins=False)[:, None]
    np.testing.assert_allclose(run(PLANE, Apodization(size=13, window_name=name)), expected, atol=1e-12)


def test_dft_and_dct_transform_the_zero_padded_plane():
    spectrum = np.fft.fft2(PLANE[..., 0], (8, 15))
    np.testing.assert_allclose(run(PLANE, DFT()), np.dstack([spectrum.real, spectrum.imag]), atol=1e-12)
    np.testing.assert_allclose(run(PLANE, DFT(), MagnitudePhase(log_scale=True))[..., 0], np.log1p(abs(spectrum)))
    rows = scipy.fft.dct(np.pad(PLANE[..., 0], ((0, 1), (0, 3))), norm="ortho")
    np.testing.assert_allclose(run(PLANE, DCT(two_dimensional=False))[..., 0], rows, atol=1e-12)


def test_a_filter_correlates_with_a_mirrored_border():
    expected = scipy.ndimage.correlate(PLANE[..., 0], [[1, 2, 3], [4, 5, -6]], mode="mirror")
    np.testing.assert_allclose(run(PLANE, Filter(kernel="*", matrix=(1, 2, 3, 4, 5, -6), size_x=3))[..., 0], expected)


def test_generated_kernels_have_their_stated_mass():
    assert Filter(kernel="Gaussian", size_x=21, size_y=21, positive=False).weights().sum() == pytest.approx(-1)
    for kernel in ("LoG", "DifferenceOfGaussian"):
        weights = Filter(kernel=kernel, **SIZES).weights()
        assert weights.argmin() == 7
        assert (weights.sum(), abs(weights).sum()) == pytest.approx((0, 2))


def test_a_gabor_kernel_is_opencvs_balanced():
    plain = cv2.getGaborKernel((5, 3), 2**0.5, np.radians(30), 4, 0.5, np.radians(40))[::-1, ::-1]
    expected = np.where(plain > 0, plain / plain[plain > 0].sum(), -plain / plain[plain < 0].sum())
    np.testing.assert_allclose(Filter(kernel="Gabor", theta=30, psi=40, wavelength=4, **SIZES).weights(), expected)


@pytest.mark.parametrize(
    ("frame", "step", "key", "message"),
    [
        (BGR, lambda: RangeAffine(first_operator="Minus", first_value=(1, 2)), "FirstValue", "2 values"),
        (BGR, lambda: RangeAffine(first_operator="Divides", first_value=(1, 0, 1)), "FirstValue", "by zero"),
        (BGR, lambda: RangeAffine(first_operator="Plus", first_value=(1,), second_operator="Divides"),
         "SecondOperator", "add SecondValue"),
        (BGR, lambda: RangeClipping(range_min=9, range_max=3), "RangeMax", "not above"),
        (BGR, lambda: Filter(kernel="*", matrix=(1, 2, 3)), "Kernel.Mat", "3 values"),
        (BGR, lambda: Filter(kernel="Gabor", **SIZES), "Kernel", "Kernel.Theta"),
        (BGR, lambda: Filter(kernel="LoG"), "Kernel", "Kernel.SizeX"),
        (BGR, DFT, "", "takes 1 channel"),
        (BGR[..., :1], DCT, "", "float32 or float64"),
        (PLANE, MagnitudePhase, "", "DFTTransformation"),
        (PLANE, Equalize, "", "takes uint8"),
        (PLANE, lambda: Apodization(size=12), "Size", "set Size=13"),
        (BGR.astype(float), lambda: ColorSpace(color_space="HSV"), "ColorSpace", "uint8 or float32"),
    ],
)  # fmt: skip
def test_a_wrong_setting_names_its_key_and_cause(frame, step, key, message):
    with pytest.raises(SectionError, match=message) as caught:
        run(frame, step())
    assert caught.value.key == key
