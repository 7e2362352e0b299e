import wave

import numpy as np
import pytest
import soundfile

import hwnn
from hwnn import Audio, Dense, HwnnError, Network, Window, Winner
from hwnn.data import collect_notes, read
from hwnn.model import encode_data


def write(path, samples, rate=8000, bits=16):
    """Write signed integers with the standard library, which shares no code with the reader."""
    samples = np.array(samples, "<i4").reshape(len(samples), -1)
    path.parent.mkdir(parents=True, exist_ok=True)
    stored = (samples + (128 if bits == 8 else 0)).astype("<i4")
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], bits // 8, rate, 0, "NONE", ""))
        file.writeframes(stored.reshape(-1, 1).view(np.uint8)[:, : bits // 8].tobytes())
    return path


def louder_half(streams, audio=Audio(8000, clip=4)):  # noqa: B008
    layers = [Dense([[1, 1, 0, 0], [0, 0, 1, 1]], "linear", output_format="Q17.0"), Winner()]
    if streams:
        return Network("net", 1, "Q16.0", [Window(4, 4), *layers], ("early", "late"), audio=audio)
    return Network("net", 4, "Q16.0", layers, ("early", "late"), input_shape=(4, 1), audio=audio)


@pytest.mark.parametrize("bits", [8, 16, 24, 32])
def test_a_file_gives_its_own_integers_a_row_per_sample(tmp_path, bits):
    samples = [[-(2 ** (bits - 1)), 1], [2 ** (bits - 1) - 1, -1], [0, 5]]
    table = read(write(tmp_path / "any.name", samples, 44100, bits))
    assert table.samples().tolist() == samples
    assert table.audio == (44100, bits, 2, None)


def test_an_untidy_folder(tmp_path):
    write(tmp_path / "train/no/a.wav", [1, 2, 3])
    write(tmp_path / "train/no/deeper/b.WAV", [[2, 4], [-6, -8]])
    write(tmp_path / "train/yes/c.wav", [256, -512, 768, 1024], bits=24)
    write(tmp_path / "train/yes/long.wav", range(40))
    write(tmp_path / "test/yes/d.wav", [1, -1, 2, 3, 4], bits=8)
    soundfile.write(tmp_path / "test/yes/e.wav", [0.5, -1, 1.01], 8000, "FLOAT")
    for stray in (
        "train/.git/x.wav",
        "train/no/._a.wav",
        "train/no/notes.txt",
        "train/_noise_/n.wav",
        "LICENSE",
    ):
        (tmp_path / stray).parent.mkdir(exist_ok=True)
        (tmp_path / stray).write_text("no sound")
    with collect_notes() as notes:
        table = read(tmp_path)
    assert table.samples().dtype == np.int16
    assert (table.sample_shape, table.test_start, table.audio) == ((4, 1), 4, (8000, 16, 1, 4))
    assert table.samples()[:, :, 0].tolist() == [
        [1, 2, 3, 0], [3, -7, 0, 0], [1, -2, 3, 4], [0, 1, 2, 3], [256, -256, 512, 768],
        [16384, -32768, 32767, 0],
    ]  # fmt: skip
    assert table.labels[0].texts() == ["no", "no", "yes", "yes", "yes", "yes"]
    starts = ["Left out 3 ", "Scaled the samples of 3 ", "Averaged the channels of 1 ", "Cut 2 ", "Padded 3 "]
    assert [text[: len(start)] for text, start in zip(notes, starts, strict=True)] == starts


def test_train_can_be_a_class(tmp_path):
    write(tmp_path / "train/a.wav", [1])
    write(tmp_path / "car/a.wav", [2])
    assert read(tmp_path).labels[0].texts() == ["car", "train"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: write(path, [1], rate=16000), "16,000 Hz.*8,000 Hz; resample"),
        (lambda path: path.write_bytes(b"RIFF1234WAVE"), "damaged"),
        (lambda path: soundfile.write(path, np.zeros(0), 8000), "no samples"),
        (lambda path: soundfile.write(path, [3000.0], 8000, "FLOAT"), "reach 3000"),
        (lambda path: soundfile.write(path, [np.nan], 8000, "FLOAT"), "reach nan"),
    ],
)
def test_a_bad_file_is_named(tmp_path, make, message):
    write(tmp_path / "a/1.wav", [1])
    write(tmp_path / "b/2.wav", [1])
    make(tmp_path / "b/bad.wav")
    with pytest.raises(HwnnError, match=f"b/bad.wav.*{message}"):
        read(tmp_path)


@pytest.mark.parametrize("streams", [False, True])
def test_clips_are_fitted_to_the_network(tmp_path, streams):
    short = write(tmp_path / "early/short.wav", [9, 8])
    write(tmp_path / "late/long.wav", [256, 256, 1280, 1280, 9999, 9999], bits=24)
    network = louder_half(streams)
    assert encode_data(network, tmp_path).tolist() == [[9, 8, 0, 0], [1, 1, 5, 5]]
    assert encode_data(network, short).tolist() == [[9, 8, 0, 0]]
    prediction = hwnn.predict(network, tmp_path, keep="file")
    assert (prediction.accuracy, prediction.labelled) == (1, 2)
    assert prediction.kept == {"file": ["early/short.wav", "late/long.wav"]}


@pytest.mark.parametrize("streams", [False, True])
def test_another_sample_rate_is_never_silent(tmp_path, streams):
    path = write(tmp_path / "a.wav", [1, 2, 3, 4], rate=16000)
    for data in path, tmp_path, read(tmp_path):
        with pytest.raises(HwnnError, match=r"16,000 Hz.*8,000 Hz"):
            hwnn.predict(louder_half(streams), data)
    assert "states no sample rate" in str(hwnn.predict(louder_half(streams, None), path))


def test_an_array_of_clips_is_streamed_and_scored_at_their_ends():
    clips = np.array([[0, 0, 9, 9, 5, 5, 0, 0], [9, 9, 0, 0, 0, 0, 5, 5]])
    prediction = hwnn.predict(louder_half(True), (clips, ["early", "late"]))
    assert prediction.classes == ["late", "early", "early", "late"]
    assert (prediction.accuracy, prediction.labelled, prediction.lines.tolist()) == (1, 2, [1, 1, 2, 2])
    with pytest.raises(HwnnError, match="once per 4 samples"):
        hwnn.predict(louder_half(True), (clips[:, :6], ["early", "late"]))


def test_training_records_the_format(tmp_path):
    for index in range(10):
        write(tmp_path / f"clips/low/{index}.wav", [index, 1, 2], rate=4000)
        write(tmp_path / f"clips/high/{index}.wav", [900 + index, 800], rate=4000)
    hwnn.fit(tmp_path / "clips", input_kind="table", hidden=0, output=tmp_path / "net.json")
    assert hwnn.load(tmp_path / "net.json").audio == Audio(4000, clip=3)
