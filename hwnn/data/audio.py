"""WAV files as tables: a folder of clips with a row per file, or one recording with a row per sample.

Samples stay the files' own signed integers. Files that differ from the rest, or from what a network was
trained on, are brought to one depth, channel count and length. Nothing is ever resampled.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.data.arrays import from_arrays
from hwnn.data.notes import note
from hwnn.data.table import AudioFormat, DataTable, check_size
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_COLUMNS

WAV_SIGNATURE = re.compile(rb"(?s)(RIFF|RIFX|RF64).{4}WAVE")

_PCM_BITS = {"PCM_S8": 8, "PCM_U8": 8, "PCM_16": 16, "PCM_24": 24, "PCM_32": 32}
_FLOATS = ("FLOAT", "DOUBLE")
# Floats and compressed samples become integers of this depth.
_DEFAULT_BITS = 16
# Filters leave float audio a little over full scale. Far more than that is another unit.
_MAX_FLOAT_PEAK = 2
# A file more than so many times the median's length is cut.
_MAX_LENGTH_RATIO = 3
_TRAINING_FOLDERS = ("train", "training", "val", "valid", "validation")
_TEST_FOLDERS = ("test", "testing")


class AudioRequest(NamedTuple):
    """What a network expects of WAV files. The files settle whatever is None.

    Attributes
    ----------
    rate, bits, channels, clip : int or None
        As in `AudioFormat`.
    hop : int or None
        If the network takes a stream, its samples per answer. A clip is then a multiple of that, and one file
        is a recording. Otherwise, given `clip`, one file is one clip.
    """

    rate: int | None = None
    bits: int | None = None
    channels: int | None = None
    clip: int | None = None
    hop: int | None = None


class _Sound(NamedTuple):
    """A file's `samples`, with a column per channel: integers of so many `bits`, or floats from -1 to 1."""

    name: str
    samples: NDArray[Any]
    rate: int
    bits: int


def read_wav(source: str, request: AudioRequest) -> DataTable:
    """One WAV file, with a row per sample and a column per channel; or as one clip, if `request` says so."""
    sounds = [_load(Path(source), Path(source).name)]
    if request.clip and not request.hop:
        return _table_of_clips(source, sounds, None, None, request)
    audio = _common_format(sounds, request)
    (samples,) = _conformed(sounds, audio, request)
    if len(samples) < (request.clip or 0):
        samples = np.pad(samples, ((0, (request.clip or 0) - len(samples)), (0, 0)))
    return replace(from_arrays(source, samples), audio=audio)


def read_folder(source: str, request: AudioRequest) -> DataTable:
    """A folder of WAV files, with a row per file. Sub-folders name the classes, perhaps under train and test.

    Files that lie in the folder itself have no labels.
    """
    root = Path(source)
    left_out: list[Path] = []
    entries = _visible(root, left_out)
    training = [entry for entry in entries if entry.is_dir() and entry.name.lower() in _TRAINING_FOLDERS]
    test = [entry for entry in entries if entry.is_dir() and entry.name.lower() in _TEST_FOLDERS]
    others = [entry for entry in entries if entry not in training + test]
    # Beside "car" and "bus", "train" is a class.
    is_split = any(_has_folders(part) for part in training + test) or not any(map(Path.is_dir, others))
    if is_split and training + test:
        left_out += others
    else:
        training = [root]
        test = []
    training_clips = [clip for part in training for clip in _labelled_files(part, left_out)]
    test_clips = [clip for part in test for clip in _labelled_files(part, left_out)]
    clips = training_clips + test_clips
    if not clips:
        raise HwnnError("this folder has no WAV files; give a folder of them for each class, or name a file")
    if left_out:
        first = left_out[0].relative_to(root).as_posix()
        note(f"Left out {len(left_out):,} file(s) or folder(s) that are no class's clips, such as {first!r}.")
    sounds = []
    for path, _ in clips:
        name = path.relative_to(root).as_posix()
        with at(name):
            sounds.append(_load(path, name))
    labels = [label for _, label in clips]
    test_start = len(training_clips) if training_clips and test_clips else None
    return _table_of_clips(source, sounds, labels if any(labels) else None, test_start, request)


def _visible(folder: Path, left_out: list[Path]) -> list[Path]:
    """A folder's entries in order, without hidden ones. Those such as _background_noise_ are `left_out`."""
    entries: list[Path] = []
    for name in sorted(os.listdir(folder)):
        if name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini"):
            continue
        is_set_aside = name.startswith("_") and (folder / name).is_dir()
        (left_out if is_set_aside else entries).append(folder / name)
    return entries


def _has_folders(folder: Path) -> bool:
    return any(entry.is_dir() for entry in _visible(folder, []))


def _labelled_files(folder: Path, left_out: list[Path]) -> list[tuple[Path, str]]:
    """Each WAV file under `folder`, and its sub-folder's name. If there are none, its own files, with ""."""
    clips = []
    loose = []
    for entry in _visible(folder, left_out):
        files = _wav_files(entry, left_out, {folder.resolve()})
        if entry.is_dir():
            clips += [(path, entry.name) for path in files]
        else:
            loose += files
    if not clips:
        return [(path, "") for path in loose]
    left_out += loose
    return clips


def _wav_files(path: Path, left_out: list[Path], parents: set[Path]) -> list[Path]:
    """The WAV files at or below `path`. A link back to one of its `parents` is not followed."""
    files = []
    if not path.is_dir():
        files = [path] if path.suffix.lower() in (".wav", ".wave") and path.is_file() else []
    elif path.resolve() not in parents:
        inner = parents | {path.resolve()}
        files = [file for entry in _visible(path, left_out) for file in _wav_files(entry, left_out, inner)]
    if not files:
        left_out.append(path)
    return files


def _load(path: Path, name: str) -> _Sound:
    import soundfile

    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream.fileno(), closefd=False) as file:
            check_size(file.frames, file.channels)
            bits = _PCM_BITS.get(file.subtype, _DEFAULT_BITS)
            is_float = file.subtype in _FLOATS
            dtype = "float64" if is_float else f"int{max(16, _storage_bits(bits))}"
            samples = file.read(file.frames, dtype, always_2d=True)
            rate = file.samplerate
            is_cut_short = re.search(r"(?m)^data\s*: \d+ \(should be", file.extra_info)
    except soundfile.SoundFileError:
        raise HwnnError("this is no WAV file, or a damaged one; save it again as PCM, or remove it") from None
    if not samples.size:
        raise HwnnError("this WAV file has no samples; record it again, or remove it")
    if is_cut_short:
        note(f"{name!r} is shorter than its header says, and has {len(samples):,} samples.")
    if not is_float:
        return _Sound(name, samples >> (8 * samples.itemsize - bits), rate, bits)
    peak = np.abs(samples).max()
    if not peak <= _MAX_FLOAT_PEAK:
        raise HwnnError(f"its float samples reach {peak:g}, but full scale is 1; scale them, or save as PCM")
    return _Sound(name, samples, rate, bits)


def _storage_bits(bits: int) -> int:
    return next(size for size in (8, 16, 32) if bits <= size)


def _commonest(values: Iterable[int]) -> int:
    """The most common of `values`, and the largest of those that tie."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


def _common_format(sounds: Sequence[_Sound], request: AudioRequest) -> AudioFormat:
    """The format that is requested, or else that which most `sounds` have. If channels differ, it is mono."""
    channels = {sound.samples.shape[1] for sound in sounds}
    return AudioFormat(
        request.rate or _commonest(sound.rate for sound in sounds),
        request.bits or _commonest(sound.bits for sound in sounds),
        request.channels or (channels.pop() if len(channels) == 1 else 1),
    )


def _conformed(sounds: Sequence[_Sound], audio: AudioFormat, request: AudioRequest) -> list[NDArray[Any]]:
    """Each sound's samples in the format `audio`, with a note on each kind of change."""
    at_rate = "the network takes" if request.rate else "most clips are at"
    in_channels = "the network takes" if request.channels else "the training clips have"
    for sound in sounds:
        if sound.rate != audio.rate:
            raise HwnnError(
                f"{sound.name!r} is sampled at {sound.rate:,} Hz, but {at_rate} "
                f"{audio.rate:,} Hz; resample it, as with `sox IN.wav -r {audio.rate} OUT.wav`"
            )
        if audio.channels not in (1, sound.samples.shape[1]):
            raise HwnnError(
                f"{sound.name!r} has {sound.samples.shape[1]} channel(s), but {in_channels} "
                f"{audio.channels}; record it with {audio.channels}"
            )
    rescaled = [sound for sound in sounds if sound.bits != audio.bits or sound.samples.dtype.kind == "f"]
    _note_change(rescaled, f"Scaled the samples of {{}} to {audio.bits}-bit integers")
    mixed = [sound for sound in sounds if sound.samples.shape[1] != audio.channels]
    _note_change(mixed, "Averaged the channels of {}")
    return [_converted(sound, audio) for sound in sounds]


def _converted(sound: _Sound, audio: AudioFormat) -> NDArray[Any]:
    samples = sound.samples
    full_scale = 2.0 ** (audio.bits - 1)
    gain = full_scale if samples.dtype.kind == "f" else 2.0 ** (audio.bits - sound.bits)
    if samples.shape[1] != audio.channels:
        samples = samples.mean(axis=1, keepdims=True)
    if gain != 1 or samples.dtype.kind == "f":
        samples = np.rint(samples * gain).clip(-full_scale, full_scale - 1)
    return samples.astype(f"int{_storage_bits(audio.bits)}", copy=False)


def _note_change(sounds: Sequence[_Sound], change: str) -> None:
    if sounds:
        note(f"{change.format(f'{len(sounds):,} file(s)')}, the first being {sounds[0].name!r}.")


def _clip_length(sounds: Sequence[_Sound], hop: int) -> int:
    """The length of the longest of `sounds` that is no outlier, to the nearest `hop`."""
    lengths = np.array([len(sound.samples) for sound in sounds])
    longest = int(lengths[lengths <= _MAX_LENGTH_RATIO * np.median(lengths)].max())
    return max(round(longest / hop), 1) * hop


def _table_of_clips(
    source: str,
    sounds: Sequence[_Sound],
    labels: Sequence[str] | None,
    test_start: int | None,
    request: AudioRequest,
) -> DataTable:
    """A row per sound, cut or padded with zeros at its end. The test clips do not affect the format."""
    audio = _common_format(sounds[:test_start], request)
    length = request.clip or _clip_length(sounds[:test_start], request.hop or 1)
    conformed = _conformed(sounds, audio, request)
    if length * audio.channels > MAX_COLUMNS:
        longest = max(sounds, key=lambda sound: len(sound.samples))
        raise HwnnError(
            f"{longest.name!r} has {longest.samples.size:,} samples, but a clip can have {MAX_COLUMNS:,}; "
            "cut the clips shorter, or resample them to a lower rate"
        )
    check_size(len(sounds), length * audio.channels)
    clips = np.zeros((len(sounds), length, audio.channels), conformed[0].dtype)
    for clip, samples in zip(clips, conformed, strict=True):
        clip[: len(samples)] = samples[:length]
    size = f"{length:,} samples ({length / audio.rate:.3g} s)"
    _note_change([sound for sound in sounds if len(sound.samples) > length], f"Cut {{}} after {size}")
    padded = [sound for sound in sounds if len(sound.samples) < length]
    _note_change(padded, f"Padded {{}} with silence to {size}")
    return replace(
        from_arrays(source, clips, labels),
        test_start=test_start,
        audio=audio._replace(clip=length),
        files=tuple(sound.name for sound in sounds),
    )
