import cv2
import numpy as np
import pytest
import soundfile

from tests.recipes import desk_fixture, parse_model, write_clips  # noqa: F401


def mean_model(shape, batch="N"):
    """Takes `shape`, and gives three scores."""
    nodes = "flat = Flatten(x) \n mean = ReduceMean<axes=[1]>(flat) \n y = MatMul(mean, w)"
    return parse_model(f"g (float[{batch},{shape}] x) => (float[{batch},3] y) {{ {nodes} }}", w=np.ones((1, 3), "f"))


def drafted(desk, data):
    """The printed recipe, which must pass the check from wherever it is saved."""
    outcome = desk.quantini("init", "model.onnx", data)
    assert outcome.status == 0, outcome.err
    (desk.folder / "elsewhere").mkdir()
    desk.write(outcome.out, "elsewhere/new.ini")
    checked = desk.quantini("check", "elsewhere/new.ini")
    assert checked.status == 0, checked.err
    return outcome.out


def write_images(folder, colours):
    for label, colour in colours.items():
        (folder / label).mkdir(parents=True)
        for index in range(20):
            cv2.imwrite(str(folder / label / f"{index}.png"), np.full((6 + index % 2, 5, 3), colour, np.uint8))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("1,4000", "Length=4000"),
        ("2000", "SampleRate=8000"),
        ("4000,1", "Layout=HWC"),
        ("T", "Shape=-1"),
    ],
)
def test_a_recipe_for_audio_passes_the_check(desk, shape, expected):
    write_clips(desk.folder / "words; v2", each=2, length=4000)
    write_clips(desk.folder / "words; v2", labels=["_background_noise_"], each=1)
    soundfile.write(desk.folder / "words; v2/go/odd.flac", np.zeros((900, 2)), 22050)
    desk.save(mean_model(shape))
    recipe = drafted(desk, "words; v2")
    for words in (expected, "GUESS", "0=/down 1=/go 2=/up"):
        assert words in recipe


@pytest.mark.parametrize(
    ("shape", "expected"), [("3,4,4", "Size=4 4 3"), ("4,6,3", "Layout=HWC"), ("1,8,8", "Gray"), ("16", "Reshape")]
)
def test_a_recipe_for_images_passes_the_check(desk, shape, expected):
    write_images(desk.folder / "photos", {"": (0, 0, 0)})
    desk.save(mean_model(shape))
    assert expected in drafted(desk, "photos")


def test_labelled_images_reveal_the_channel_order_and_range(desk):
    write_images(desk.folder / "photos", {"blue": (200, 0, 0), "dark": (9, 9, 9), "red": (0, 0, 200)})
    # Right only for BGR in 0..255: a channel must pass 100 to beat the constant score of `dark`.
    nodes = "pooled = ReduceMean<axes=[2,3], keepdims=0>(x) \n y = Gemm(pooled, w, b)"
    weights = {"w": np.diag(np.float32([1, 0, 1])), "b": np.float32([0, 100, 0])}
    desk.save(parse_model(f"g (float[N,3,4,4] x) => (float[N,3] y) {{ {nodes} }}", **weights))
    assert "(BGR 0..255), the float model gets 12 of 12" in drafted(desk, "photos")


def test_more_labels_than_outputs_leave_the_target_to_the_user(desk):
    write_clips(desk.folder / "clips", labels=["extra"])
    assert "4 labels do not fit scores (?x3)" in drafted(desk, "clips")


@pytest.mark.parametrize("data", ["x.npz", "table.csv", "list.csv"])
def test_a_recipe_for_a_file_of_data_passes_the_check(desk, data):
    np.savez("x.npz", wave=np.zeros((10, 1, 8), np.float32), labels=np.arange(10) % 3)
    desk.write("a,b,c,d,e,f,g,h,label\n" + "".join(f"1,2,3,4,5,6,7,8,{n % 3}\n" for n in range(9)), "table.csv")
    desk.write("file,label\nclips/go/0.wav,go\nclips/up/0.wav,up\n", "list.csv")
    assert "[scores.Target]" in drafted(desk, data)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["model.onnx"], "give MODEL and DATA"),
        (["model.onnx", "gone"], "gone does not exist"),
        (["clips", "model.onnx"], "clips is a folder"),
        (["cube.onnx", "clips"], "no telling how recordings become the model's input of 5x6x7"),
    ],
)
def test_a_wrong_call_exits_2(desk, arguments, cause):
    desk.save(mean_model("5,6,7"), "cube.onnx")
    outcome = desk.quantini("init", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err


def test_the_example_is_copied_whole_and_never_over_an_edit(desk):
    assert desk.quantini("init", "--example", "demo").status == 0
    assert desk.quantini("check", "demo/sound1d.ini").status == 0
    assert desk.quantini("check", "demo/denoiser.ini").status == 0
    assert desk.quantini("init", "--example", "demo").status == 0
    desk.write("; mine", "demo/sound1d.ini")
    assert desk.quantini("init", "--example", "demo").status == 2
    assert (desk.folder / "demo/sound1d.ini").read_text() == "; mine"


def test_a_manifest_beside_a_flat_folder_gives_the_labels(desk):
    write_clips(desk.folder / "esc", labels=["audio"], each=6)
    (desk.folder / "esc/meta").mkdir()
    desk.write("filename,target\n" + "".join(f"{index}.wav,{index % 3}\n" for index in range(6)), "esc/meta/esc.csv")
    assert "Type=Manifest_Database" in drafted(desk, "esc")


def test_an_archive_of_x_and_y_is_labelled(desk):
    np.savez("d.npz", x=np.ones((6, 1, 8), "f"), y=np.arange(6) % 3)
    assert "LabelArray=y" in drafted(desk, "d.npz")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_tables_index_column_is_skipped_and_said_to_be(desk, encoding):
    rows = "".join(f"{index},{index % 2},0.5,1.5,2.5,3.5\n" for index in range(20))
    (desk.folder / "t.csv").write_text(",label,a,b,c,d\n" + rows, encoding=encoding)
    desk.save(mean_model("1,4"))
    recipe = drafted(desk, "t.csv")
    assert "is an index" in recipe and "Size=4 1 1" in recipe and "0=0 1=1" in recipe
