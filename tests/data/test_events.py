"""Recordings of spikes, as events and as arrays, against counts that are made one event at a time."""

import json
import tracemalloc

import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn import Column, Dense, HwnnError, Lif, Network, Readout, Winner
from hwnn.cli import main
from hwnn.data import read, recordings_of
from hwnn.model import encode_data

SHAPE = (3, 4, 2)
STEPS = 6
_WEIGHTS = np.random.default_rng(0).integers(-3, 6, (3, 24)) / 4
_NEURONS = [Dense(_WEIGHTS, "linear", None, "Q8.2"), Lif(1.5, leak=0.125, reset="subtract")]
PER_STEP = Network("net", 24, "UQ3.0", _NEURONS, input_shape=SHAPE, bin=10)
COUNTING = replace(PER_STEP, layers=(*_NEURONS, Readout(STEPS)))
CLASSIFIER = replace(PER_STEP, layers=(*_NEURONS, Readout(STEPS), Winner()), classes=("a", "b", "c"))


def records(**columns):
    return np.rec.fromarrays(list(map(np.asarray, columns.values())), names=list(columns))


def random_columns():
    """Unsorted events of four recordings, each of which has one at t = 0."""
    rng = np.random.default_rng(1)
    columns = {
        key: rng.integers(0, stop, 120)
        for key, stop in {"sample": 4, "t": 60, "y": 3, "x": 4, "p": 2}.items()
    }
    columns["sample"][:4] = range(4)
    columns["t"][:4] = 0
    return columns


COLUMNS = random_columns()
EVENTS = records(**COLUMNS)
COUNTS = np.zeros((4, STEPS, *SHAPE), np.uint8)
for event in EVENTS:
    COUNTS[event["sample"], event["t"] // 10, event["y"], event["x"], event["p"]] += 1


def changed(**columns):
    return records(**COLUMNS | columns)


@pytest.mark.parametrize(
    ("data", "bin"),
    [
        (EVENTS, None),
        ({"events": EVENTS}, None),
        ({"events_test": EVENTS, "y_test": [0, 1, 2, 0]}, None),
        ({"events_train": EVENTS[:9], "events_test": EVENTS}, None),
        ((changed(sample=COLUMNS["sample"] + 1), [0, 1, 2, 0]), None),
        (changed(p=COLUMNS["p"] * 2 - 1), None),
        (changed(p=COLUMNS["p"] > 0), None),
        (changed(t=COLUMNS["t"] * 1000 + 1_700_000_000_000_123 + COLUMNS["sample"] * 777_777), 10_000),
        (changed(t=COLUMNS["t"] / 1000), 0.01),
        (changed(t=(COLUMNS["t"] / 1000).astype(np.float32)), 0.01),
        (changed(t=COLUMNS["t"] / 1000 + 1.7e9), 0.01),
        (records(**{key.upper(): column.astype(np.uint8) for key, column in COLUMNS.items()}), None),
        (COLUMNS, None),
        ([EVENTS[EVENTS["sample"] == row][["x", "y", "t", "p"]] for row in range(4)], None),
        ({"x_train": COUNTS[:, :2], "x_test": COUNTS}, None),
        (COUNTS, None),
        (COUNTS.astype(float), None),
        ({"x_test": COUNTS[:, :, None]}, None),
    ],
)
def test_every_form_gives_the_same_counts(data, bin):
    codes = encode_data(COUNTING, data, bin=bin)
    assert codes.dtype == np.uint8
    assert np.array_equal(codes, COUNTS.reshape(4, -1))


def test_a_csv_file_of_events_is_scored_from_the_command_line(tmp_path, capsys):
    answers = hwnn.predict(CLASSIFIER, COUNTS).classes
    lines = [f"{e['t']};{e['x']};{e['y']};{e['p'] > 0};r{e['sample']};{answers[e['sample']]}" for e in EVENTS]
    (tmp_path / "events.csv").write_text("\n".join(["Time;X;Y;Polarity;Sample;Label", ";;;;;", *lines]))
    hwnn.save(replace(CLASSIFIER, bin=None), tmp_path / "net.json")
    command = ["predict", str(tmp_path / "net.json"), str(tmp_path / "events.csv"), "--json"]
    assert main(command) == 2
    assert "give --bin" in "".join(capsys.readouterr())
    assert main([*command, "--bin", "10"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["predictions"], facts["accuracy"]) == (answers, 1)


def test_recordings_of_any_length_start_from_rest():
    parts = [COUNTS[0], COUNTS[1, :2], COUNTS[2, :5]]
    prediction = hwnn.predict(PER_STEP, parts)
    assert np.array_equal(prediction.values, np.vstack([hwnn.evaluate(PER_STEP, part) for part in parts]))
    assert not np.array_equal(prediction.values, hwnn.evaluate(PER_STEP, np.concatenate(parts)))
    assert prediction.kept["sample"] == list("0000001122222")
    assert prediction.starts.tolist() == [0, 6, 8]


def test_evaluate_and_explain_take_a_stack_of_recordings():
    spikes = hwnn.evaluate(PER_STEP, COUNTS)
    assert np.array_equal(spikes, [hwnn.evaluate(PER_STEP, each) for each in COUNTS])
    assert np.array_equal(hwnn.evaluate(COUNTING, COUNTS), spikes.sum(axis=1))
    assert float(hwnn.explain(COUNTING, COUNTS[:1]).sum) == COUNTS[0, -1].ravel() @ _WEIGHTS[0]


def test_what_is_cut_off_or_clamped_is_counted():
    short = replace(COUNTING, layers=(*_NEURONS, Readout(4)), input_format="UQ1.0")
    assert np.array_equal(encode_data(short, EVENTS), COUNTS[:, :4].clip(0, 1).reshape(4, -1))
    cut, clamped = hwnn.predict(short, EVENTS).notes
    assert f"{COUNTS[:, 4:].sum()} of 120 events were cut off" in cut
    assert clamped.startswith(f"{(COUNTS[:, :4] > 1).sum()} times")


def test_short_and_silent_recordings_are_padded_and_a_late_start_is_kept():
    events = records(sample=[0, 2], t=[25, 59], x=[1, 3], y=[2, 0], p=[0, 1])
    codes = encode_data(COUNTING, (events, [0, 1, 0, 1])).reshape(COUNTS.shape)
    assert np.argwhere(codes).tolist() == [[0, 2, 2, 1, 0], [2, 5, 0, 3, 1]]


def test_a_count_beyond_a_byte_does_not_wrap():
    recordings = recordings_of(read({"events": records(t=[0] * 300, x=[2] * 300)}, spikes=True), bin=1)
    assert recordings.take([0], 2).tolist() == [[[0, 0, 300], [0, 0, 0]]]


def test_a_network_s_columns_scale_recordings():
    scaled = replace(COUNTING, columns=(Column(scale=2),))
    assert np.array_equal(encode_data(scaled, EVENTS), (2 * COUNTS).clip(0, 7).reshape(4, -1))


@pytest.mark.parametrize(
    ("data", "bin", "message"),
    [
        (changed(x=COLUMNS["x"] + 1), None, r"sample 0, t = \d+: x is 4.*from 0 to 3"),
        (changed(t=COLUMNS["t"] - 1), None, "row 1, column 't': '-1' is negative"),
        (changed(t=COLUMNS["t"] * np.nan), None, "column 't'.*not a number"),
        (changed(y=COLUMNS["y"] / 2), None, "column 'y'.*not a whole number"),
        (changed(t=COLUMNS["t"] / 1000), None, "first of its 6 steps; give --bin"),
        (changed(label=COLUMNS["x"]), None, "differs from the label"),
        (records(sample=[0], t=[0], x=[0], y=[0]), None, "no field p"),
        ((EVENTS, [0, 1]), None, "there are 2 labels"),
        ({"events": np.zeros((5, 4))}, None, "no named fields"),
        (EVENTS, 0, "above 0"),
        (COUNTS, 10, "--bin is for events"),
        (COUNTS.transpose(0, 1, 4, 2, 3), None, "channels last"),
        (COUNTS[0].transpose(0, 3, 1, 2), None, "channels come last"),
        (COUNTS * np.nan, None, "recording 0, step 0"),
    ],
)
def test_bad_recordings_get_one_clear_error(data, bin, message):
    with pytest.raises(HwnnError, match=message):
        hwnn.predict(COUNTING, data, bin=bin)


def test_too_many_steps_are_refused_before_any_is_made():
    with pytest.raises(HwnnError, match="a longer --bin"):
        hwnn.predict(PER_STEP, EVENTS, bin=1e-9)


def test_a_network_that_does_not_spike_refuses_events():
    with pytest.raises(HwnnError, match="only a spiking network"):
        hwnn.predict(replace(PER_STEP, layers=_NEURONS[:1]), {"events": EVENTS})


@pytest.mark.slow
def test_memory_does_not_follow_the_number_of_recordings():
    layers = [Dense(np.ones((1, 4096)), "linear", None, "Q16.0"), Lif(0.5), Readout(256)]
    events = records(sample=np.arange(128), t=np.arange(128), x=np.arange(128))
    tracemalloc.start()
    prediction = hwnn.predict(Network("net", 4096, "UQ1.0", layers, bin=1), events)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert prediction.codes.tolist() == [[1]] * 128
    assert peak < 128 * 256 * 4096 / 2


def test_events_of_the_first_row_alone_stay_in_it():
    table = read(records(t=[0], x=[2], y=[0], p=[0]), spikes=True)
    assert np.argwhere(recordings_of(table, 1, (4, 5)).take([0], 1)[0, 0]).tolist() == [[0, 2]]


def test_a_log_of_a_position_and_a_pressure_is_no_events():
    assert not read(records(time=[0, 1], x=[-1.5, 2], p=[0.5, 1]), spikes=True).has_events


def test_a_table_ignores_arrays_that_have_the_names_of_events(tmp_path):
    np.savez(tmp_path / "table.npz", x=np.eye(3), y=[0, 1, 0], label=np.array([{}], object))
    assert len(read(tmp_path / "table.npz")) == 3


@pytest.mark.parametrize("test", [[1, 2], [], None, np.zeros(3)])
def test_a_part_that_holds_no_recordings_is_refused(test):
    with pytest.raises(HwnnError, match="x_test: expected recordings"):
        read({"x_train": [COUNTS[0], COUNTS[1, :2]], "x_test": test}, spikes=True)


def _csv(path, **columns):
    rows = zip(*columns.values(), strict=True)
    path.write_text("\n".join(",".join(map(str, row)) for row in [columns, *rows]))
    return path


BLOCKS = {key: column[COLUMNS["sample"].argsort(kind="stable")] for key, column in COLUMNS.items()}
UNNAMED = {key: column for key, column in BLOCKS.items() if key != "sample"}


@pytest.mark.parametrize("name", ["sample", "Recording", "sample_id"])
@pytest.mark.parametrize("ids", [[100, 7, 94, 0], [0, 4, 2, 6], ["d", "a", "c", "b"]])
def test_a_file_s_recordings_are_answered_in_its_order_with_their_names_and_lines(tmp_path, name, ids):
    path = _csv(tmp_path / "events.csv", **UNNAMED, **{name: np.take(ids, BLOCKS["sample"])})
    prediction = hwnn.predict(COUNTING, path)
    assert np.array_equal(prediction.values, hwnn.evaluate(COUNTING, COUNTS))
    assert [row.split(",")[0] for row in prediction.to_csv().split()] == [name, *map(str, ids)]
    assert prediction.lines.tolist() == [2 + BLOCKS["sample"].tolist().index(row) for row in range(4)]


def test_labels_apart_follow_the_numbers_of_the_recordings():
    answers = hwnn.predict(CLASSIFIER, COUNTS).classes
    prediction = hwnn.predict(CLASSIFIER, (changed(sample=3 - COLUMNS["sample"]), answers[::-1]))
    assert (prediction.accuracy, prediction.kept) == (1, {"sample": list("0123")})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (UNNAMED | {"take": BLOCKS["sample"]}, "'take' seems to divide the events into 4.*name it `sample`"),
        (UNNAMED | {"file": COLUMNS["sample"], "label": COLUMNS["sample"]}, "'file'.*name it `sample`"),
        (UNNAMED | {"label": BLOCKS["sample"]}, "number the recordings in a column `sample`"),
        (COLUMNS | {"sample": COLUMNS["sample"] % 2, "subject": COLUMNS["sample"] // 2}, "'subject' changes"),
    ],
)
def test_recordings_are_not_merged(tmp_path, columns, message):
    with pytest.raises(HwnnError, match=message):
        hwnn.predict(COUNTING, _csv(tmp_path / "events.csv", **columns))


def test_an_archive_s_recordings_are_not_merged(tmp_path):
    np.savez(tmp_path / "events.npz", **UNNAMED, trial=BLOCKS["sample"])
    with pytest.raises(HwnnError, match="name it `sample`"):
        hwnn.predict(COUNTING, tmp_path / "events.npz")


def test_columns_of_single_events_are_left_out():
    assert len(hwnn.predict(COUNTING, records(**UNNAMED, id=np.arange(120), gain=np.arange(120) % 3))) == 1


def test_a_few_late_recordings_are_refused_unless_they_are_only_sparse():
    with pytest.raises(
        HwnnError, match=r"1 of 4 recordings start after.*sample 2 does at t = 5000; subtract"
    ):
        hwnn.predict(COUNTING, changed(t=COLUMNS["t"] + 5000 * (COLUMNS["sample"] == 2)))
    sparse = records(sample=[0, 0, 1, 2], t=[0, 90, 20, 70], x=[0] * 4, y=[1] * 4, p=[0, 1, 0, 1])
    assert "1 of them start after the last step" in hwnn.predict(COUNTING, sparse).notes[-1]


def test_a_session_s_clock_is_found_before_the_steps_are_chosen():
    table = read(changed(t=COLUMNS["t"] + 3000 * COLUMNS["sample"]), spikes=True)
    assert recordings_of(table, 10).lengths.tolist() == [STEPS] * 4


@pytest.mark.parametrize("parts", [[EVENTS[EVENTS["sample"] == row] for row in range(4)], COUNTS])
def test_pairs_of_a_recording_and_its_label_are_scored(parts):
    pairs = list(zip(parts, hwnn.predict(CLASSIFIER, COUNTS).classes, strict=True))
    for data in pairs, tuple(pairs[:2]):
        prediction = hwnn.predict(CLASSIFIER, data)
        assert (prediction.accuracy, prediction.labelled) == (1, len(data))


def test_an_array_with_time_first_gets_a_hint():
    x = COUNTS.swapaxes(0, 1)
    y = np.arange(4)
    for data in (x, y), *({"x_train": x, "y_train": y, "x_test": x[:, :n], "y_test": y[:n]} for n in (2, 4)):
        with pytest.raises(HwnnError, match="swap its first two axes"):
            hwnn.predict(COUNTING, data)
    assert "swap the two axes" in hwnn.predict(COUNTING, x).notes[-1]


@pytest.mark.parametrize("bin", [None, 10])
def test_events_with_no_header_are_told_to_add_one(bin):
    with pytest.raises(HwnnError, match=r"in a header.*x, y, p, t"):
        hwnn.predict(COUNTING, np.column_stack(list(UNNAMED.values())), bin=bin)
