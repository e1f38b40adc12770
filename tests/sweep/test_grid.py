import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.support.errors import SectionError
from pipeline.sweep.grid import combinations, count_jobs, job_name, read_values


@pytest.mark.parametrize(
    ("text", "in_a_section", "values"),
    [
        ("a, b,a,", False, ["a", "b"]),
        ("Symmetric PerTensor", False, ["Symmetric PerTensor"]),
        ('"a,b",c', False, ["a,b", "c"]),
        ("MinMax \t MSE", True, ["MinMax", "MSE"]),
        ('Portable "Symmetric PerTensor"', True, ["Portable", "Symmetric PerTensor"]),
        ("Portable, Symmetric PerTensor", True, ["Portable", "Symmetric PerTensor"]),
        ("$(2*4),[sp]BatchSize", False, ["$(2*4)", "[sp]BatchSize"]),
        ("m*.onnx,other", False, ["m2.onnx", "m10.onnx", "m[1].onnx", "other"]),
        ("m[1].onnx", False, ["m[1].onnx"]),
    ],
)
def test_lists_and_globs_give_each_value_once(tmp_path, text, in_a_section, values):
    for name in ("m10.onnx", "m2.onnx", "m[1].onnx"):
        (tmp_path / name).touch()
    assert read_values("X", text, tmp_path / "r.ini", spaces_separate=in_a_section) == values


def test_a_glob_without_matches_is_an_error_but_a_pattern_of_layers_is_not(tmp_path):
    with pytest.raises(SectionError, match="no file matches"):
        read_values("MODEL", "conv*", tmp_path / "r.ini")
    assert read_values("quantization.first.Layers", "conv*", tmp_path / "r.ini") == ["conv*"]


def test_a_product_too_large_to_run_is_refused():
    with pytest.raises(SectionError, match="10,000,000 jobs"):
        count_jobs({str(name): "0123456789" for name in range(7)})


@given(st.lists(st.text(), min_size=1, max_size=4, unique=True))
def test_job_folders_are_distinct_plain_names_whatever_the_values(values):
    names = [job_name(each) for each in combinations({"A": values, "B": values})]
    assert len({name.lower() for name in names}) == len(names)
    assert all(name.replace("-", "").replace("_", "").isalnum() and name.isascii() and len(name) < 80 for name in names)
