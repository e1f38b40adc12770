import pytest

from pipeline.support.errors import DataError
from pipeline.support.text import read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("text", ["naïve;0\n", "Ñandú\t0\n½ €\t1\n", "0.5,yes\n" * 40_000 + "é\n"], ids=len)
def test_every_named_encoding_gives_the_same_text(tmp_path, text, encoding):
    (tmp_path / "t").write_bytes(text.replace("\n", "\r\n").encode(encoding))

    assert read_text(tmp_path / "t", 1 << 20) == text


def test_a_binary_file_is_refused(tmp_path):
    (tmp_path / "t").write_bytes(bytes(range(256)))

    with pytest.raises(DataError, match="is not text"):
        read_text(tmp_path / "t", 1000)
