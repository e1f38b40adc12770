from pathlib import Path

import numpy as np
import pytest
import soundfile
from sklearn import metrics

from pipeline.model.streaming.stream import Framing
from pipeline.support.errors import DataError
from pipeline.targets.detector import Detector
from pipeline.targets.keyword import Keyword
from pipeline.targets.measures import roc
from pipeline.targets.truth.annotations import Event, read_events
from tests.targets.helpers import Item, score, site

ITEM = Item("long", path=Path("long.wav"))
TENTHS = site((1, 1), sample_rate=1000, framing=Framing(100, 100), items=[ITEM])


def peaks(seconds, **heights):
    scores = np.zeros((seconds * 10, 1, 1))
    for at, height in heights.items():
        scores[int(at.removeprefix("at"))] = height
    return scores


def test_frame_decisions_and_auc_equal_scikit_learns(tmp_path):
    (tmp_path / "long.txt").write_text("1.0\t4.0\tspeech\n6.02\t6.98\tspeech\n8\t9\tmusic\n")
    truth = np.isin(np.arange(100), [*range(10, 40), *range(60, 70)])
    rng = np.random.default_rng(0)
    before = truth + 0.5 * rng.standard_normal(100)
    after = np.round(2 * before) / 2  # With many ties.
    target = Detector(annotations=tmp_path, positive=("speech",), min_agreement=99, max_auc_drop=0.2)

    result, verdicts = score(target, TENTHS, [(ITEM, before, after)], max_accuracy_drop=50)

    for side, scores in (("float", before), ("export", after)):
        assert result[side]["auc"] == pytest.approx(metrics.roc_auc_score(truth, scores))
        assert result[side]["accuracy"] == pytest.approx(100 * metrics.accuracy_score(truth, scores > 0.5))
    assert result["comparison"]["agreement"] == ((before > 0.5) == (after > 0.5)).sum()
    assert {k: v.met for k, v in verdicts.items()} == {
        "MaxAccuracyDrop": True,
        "MinAgreement": False,
        "MaxAucDrop": True,
    }


def test_without_the_truth_the_auc_is_against_floats_decisions():
    result, _ = score(Detector(), TENTHS, [(ITEM, [0.1, 0.2, 0.8, 0.9], [0.1, 0.85, 0.8, 0.9])])
    assert (result["against"], result["float"]["auc"], result["export"]["auc"]) == ("float", None, 0.75)


def test_annotations_follow_a_window_into_its_recording(tmp_path):
    soundfile.write(tmp_path / "long.wav", np.zeros(8000), 2000)
    (tmp_path / "long.txt").write_text("0.2 0.4\n0.9 1.1\n1.5 1.6\n3.5 4\n")
    second, scores = Item("long", path=tmp_path / "long.wav", window=(2000, 2000)), peaks(1, at0=1, at5=1)
    assert score(Detector(annotations=tmp_path), TENTHS, [(second, scores, scores)])[0]["export"]["accuracy"] == 100


def test_database_labels_can_be_the_truth():
    samples = [(Item(label=label), [[0, value]], [[0, 1 - value]]) for label, value in ((0, 0.2), (1, 0.7))]
    result, _ = score(Detector(index=1, positive=("yes",)), site((1, 2), labels=("/no", "/yes")), samples)
    assert (result["float"]["auc"], result["export"]["auc"]) == (1, 0)


def test_the_auc_stays_close_when_scores_must_be_merged(monkeypatch):
    monkeypatch.setattr(roc, "_MOST_LEVELS", 2000)
    rng, curve = np.random.default_rng(1), roc.Roc()
    truth = rng.random(20000) < 0.3
    scores = truth + rng.standard_normal(20000)
    for part in np.split(np.arange(20000), 20):
        curve.add(scores[part], truth[part])
    assert curve.area() == pytest.approx(metrics.roc_auc_score(truth, scores), abs=1e-4)
    assert (curve.curve()[0], curve.curve()[-1]) == ([0, 0], [100, 100])


def test_misses_and_false_accepts_are_counted_by_event(tmp_path):
    (tmp_path / "long.csv").write_text("start,end,word\n10,11,yes\n20,21,yes\n30,31,no\n")
    before = peaks(1800, at105=0.9, at213=0.9)  # The second is late, but within the tolerance.
    after = peaks(1800, at105=0.9, at213=0.4, at305=0.9, at309=0.9, at900=0.6)  # 309 is in 305's refractory time.
    target = Keyword(
        annotations=tmp_path, positive=("yes",), curve=(0.3, 0.7), max_miss_rise=10, max_false_accepts_per_hour=4
    )

    result, verdicts = score(target, TENTHS, [(ITEM, before, after)])

    assert (result["events"], result["hours"]) == (2, 0.5)
    assert (result["float"]["miss_rate"], result["float"]["false_accepts_per_hour"]) == (0, 0)
    assert result["export"]["curve"] == [[0.3, 4, 0], [0.5, 4, 50], [0.7, 2, 50]]
    assert {key: each.met for key, each in verdicts.items()} == {"MaxFalseAcceptsPerHour": True, "MaxMissRise": False}


def test_a_long_frame_detects_at_its_end(tmp_path):
    (tmp_path / "long.txt").write_text("3.6 4.0\n11.4 11.8\n")
    sliding = site((1, 1), sample_rate=1000, framing=Framing(2000, 100))
    scores = peaks(10, at20=1, at99=1)  # The frames from 2 to 4 s, and from 9.9 s to the end.
    result, _ = score(Keyword(annotations=tmp_path), sliding, [(ITEM, scores, scores)])
    assert (result["float"]["misses"], result["float"]["false_accepts"]) == (0, 0)


def test_smoothing_passes_a_held_score_and_not_a_spike(tmp_path):
    (tmp_path / "long.txt").write_text("")
    samples = [(ITEM, peaks(10, at20=1), peaks(10, at20=1, at21=1))]
    result, verdicts = score(Keyword(annotations=tmp_path, smoothing=3, max_miss_rate=5), TENTHS, samples)
    assert (result["float"]["false_accepts"], result["export"]["false_accepts"]) == (0, 1)
    assert "nothing to measure" in str(verdicts["MaxMissRate"])


@pytest.mark.parametrize(
    ("target", "at", "keys"),
    [
        (Detector(), site((1, 2)), ["Index"]),
        (Detector(index=2), site((1, 2)), ["Index"]),
        (Detector(positive=("yse",)), site((1, 1), labels=("/yes",)), ["Positive"]),
        (Detector(annotations=Path("absent")), site((1, 1)), ["Annotations", "FrameSeconds"]),
        (Keyword(), TENTHS, [""]),
    ],
)
def test_check_names_the_key_at_fault(target, at, keys):
    assert [error.key for error in target.check(at)] == keys


def test_times_in_milliseconds_are_refused(tmp_path):
    (tmp_path / "long.txt").write_text("1200 1900\n")
    with pytest.raises(DataError, match=r"event at 1200 s, but the scores of long last 10 s"):
        score(Detector(annotations=tmp_path), TENTHS, [(ITEM, peaks(10), peaks(10))])


@pytest.mark.parametrize(
    "text",
    [
        "1.5\t62.25\they you\n\\\t100.0\t4000.0\n",
        "1,500000\t62,250000\they you\r\n",
        "1,5 62,25 hey you",
        "Take 3\nStart;End;Label\n1,5;62,25;hey you\n;;\n",
        'label,onset,offset\n"hey you",1.5,62.25\n',
        "1.5,62.25,hey you,checked",
        ",start,end,label\n0,1.5,62.25,hey you\n",
        "\tnote\tstart\tend\tlabel\n0\t\t1.5\t62.25\they you\n",
        "filename\tonset\toffset\tevent_label\na.wav\t1.5\t62.25\they you\nb.wav\t1\t2\tdog\n",
        "filename onset offset event_label\naudio/a.wav 1.5 62.25 hey you\n",
        "start_sample,start_ms,end_ms,word\n24000,1500,62250,hey you\n",
        "0:01.5 00:01:02.25 hey you",
    ],
)
def test_annotations_mean_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    assert read_events(tmp_path / "a.txt") == [Event(1.5, 62.25, "hey you")]


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n2 1\n",
        "0 1\n2\n",
        "\n0,0.25,0.75,speech\n",
        "start\tend\tlabel\n\t1\t2\n",
        "0,1\n#N/A,2\n",
        "0;1\n;2;yes\n",
        "0 1\n-1 2\n",
        "#\nstart,duration\n1,2\n",
        "\nspeech\n",
    ],
)
def test_faulty_annotations_are_refused_with_their_line(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(DataError, match=r"a\.txt:2"):
        read_events(tmp_path / "a.txt")


def test_one_dcase_table_serves_every_recording(tmp_path):
    table = tmp_path / "meta.tsv"
    table.write_text("filename\tonset\toffset\tevent_label\nlong.wav\t0.5\t0.6\tdog\nquiet.wav\t\t\t\n")
    item, scores = Item("long", path=tmp_path / "long.wav"), peaks(1, at5=1)
    assert score(Detector(annotations=table), TENTHS, [(item, scores, scores)])[0]["export"]["accuracy"] == 100
    assert read_events(table, tmp_path / "quiet.wav") == []
    with pytest.raises(DataError, match=r"does not list .*other\.wav"):
        read_events(table, tmp_path / "other.wav")
