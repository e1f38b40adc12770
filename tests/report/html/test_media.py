import base64
import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from pipeline.report.html.media import present


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_photo_is_shown_upright(tmp_path, suffix):
    path, exif = tmp_path / f"x.{suffix}", Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4), "red").save(path, exif=exif)

    uri = present(SimpleNamespace(path=path, stimulus=np.zeros(1), upright=True)).picture

    shown = Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))
    assert shown.size == (4, 8)
    assert shown.getpixel((0, 0)) == pytest.approx((255, 0, 0), abs=5)
