import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.compare.sources import read_side
from pipeline.compare.table import read_entries
from pipeline.support.errors import DataError


@pytest.mark.parametrize(
    "content",
    [
        b"model,latency_ms,f1\nnet,1234.5,0.875\n",
        b'\xef\xbb\xbfModel,Latency (ms),F1 score\r\n"net","1,234.5",87.5%\r\n,,\r\n',
        b"sep=;\nModel;Inference time [s];F1 (%)\nnet;1,2345;87,5\n",
        b"Bench results;;\n\nname;avg latency;macro-F1\nnet;1.234,5;0,875\nTotal;1.234,5;\n",
        "model\tTime (\N{MICRO SIGN}s)\tf1\nnet\t1\N{NO-BREAK SPACE}234\N{NO-BREAK SPACE}500\t.875".encode("utf-16"),
        b"# from the phone\nmodel, latencyMs, f1, notes\n net , 1.2345 s , 8.75e-1\nmodel, latencyMs, f1, notes\n",
        b"model,latency,f1\n,[s],%\nnet,1.2345,87.5\n",
        b"```\n| model | ms | f1 |\n|---|---:|---|\n| net | 1234.5 | 0.875 |\n```\n",
        b",model,runtime,runtime_ms,f1,status\n0,net,dsp,1234.5,0.875,ok\n",
    ],
)
def test_tables_as_people_save_them_give_the_same_figures(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    (entry,) = read_side(tmp_path / "t.csv").entries
    assert "net" in entry.values.values()
    assert (entry.exports[""].latency.median_ms, entry.exports[""].f1) == pytest.approx((1234.5, 87.5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('model,ms\na,"1,234"', r"t.csv:2: ms is '1,234', which could have a decimal mark or a thousands"),
        ("model;ms\na;1.234", "could have a decimal mark"),
        ("model,ms\na,1,5", "the row has 3 cells"),
        ("model,ms\na,fast", "not a number"),
        ("model,ms\na,1.2.3", "not a number"),
        ("model,ms\na,5 kg", "not a number"),
        ("model,ms\na,-1", "negative"),
        ("model,ms\na,1e999", "not finite"),
        ("model,f1\na,250", "over 100%"),
        ("model,colour\na,red", "no column of latency"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused_with_its_line(text, message):
    with pytest.raises(DataError, match=message):
        read_entries(text, "t.csv")


@given(st.lists(st.lists(st.text("0123456789.,;e-% \"'msn/a#", max_size=6), max_size=4), max_size=4))
def test_any_cells_give_sound_figures_or_a_data_error(rows):
    try:
        entries = read_entries("\n".join(["model,ms,f1,size", *map(",".join, rows)]), "t.csv")
    except DataError:
        return
    for figures in (each for entry in entries for each in entry.exports.values()):
        assert 0 <= (figures.f1 or 0) <= 100 and (figures.latency is None or figures.latency.median_ms > 0)
