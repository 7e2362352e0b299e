"""Opening a data file: unpacking it, recognising its format by its content, and decoding text.

A format that hwnn does not read is named in the error, with the way to convert it.
"""

import gzip
import io
import math
import os
import re
import zipfile
import zlib

from hwnn.data.arrays import read_numpy
from hwnn.data.audio import WAV_SIGNATURE, AudioRequest, read_folder, read_wav
from hwnn.data.delimited import read_delimited
from hwnn.data.notes import note
from hwnn.data.records import ReadRequest
from hwnn.data.table import DataTable
from hwnn.data.totals import without_totals
from hwnn.data.workbook import read_workbook
from hwnn.errors import HwnnError
from hwnn.limits import MAX_DATA_FILE_BYTES

_READABLE = "give a table as CSV, .csv.gz, .xlsx, .npy or .npz"
# Enough for any signature.
_HEAD_BYTES = 8192

_SAVE_AS_CSV = "save the table as CSV"
# What data is often kept in, but the filetype package does not know.
_BINARY_KINDS = (
    (rb"PAR1[\x00-\x1f]", "a Parquet file", _SAVE_AS_CSV),
    (rb"ARROW1\0|FEA1\0", "an Arrow or Feather file", _SAVE_AS_CSV),
    (rb"\x89HDF\r\n", "an HDF5 file", "save its arrays with numpy.savez"),
    (rb"MATLAB [57]\.\d MAT-file", "a MATLAB file", "save the table as CSV, with writematrix or writetable"),
    (
        rb"\x80[\x02-\x05]",
        "a Python pickle, which is never loaded",
        "save the data as CSV or with numpy.savez",
    ),
    (rb"RD[XA][23]\n|X\n\0\0\0", "an R data file", "save the table with write.csv"),
    (rb"\$FL[23]@", "an SPSS file", _SAVE_AS_CSV),
    (rb"<stata_dta>", "a Stata file", _SAVE_AS_CSV),
    (rb"TDSm", "a LabVIEW TDMS file", _SAVE_AS_CSV),
    (rb"(?s).{257}ustar[\0 ]", "a TAR archive", "unpack it first"),
    (rb"%PDF-\d", "a PDF document", _READABLE),
    (
        rb"\xd0\xcf\x11\xe0",
        "an .xls workbook, or another old or encrypted Office file",
        "save it as .xlsx, with no password",
    ),
)
_TEXT_KINDS = (
    (
        r'\[\s*(\{\s*"|\[|[-\d.eE,\s]+\]\s*\Z)|\{\s*"',
        "JSON",
        f"{_SAVE_AS_CSV}; if this is a network, check the order of the arguments",
    ),
    (
        r"(?i:<(!doctype html|html|table|meta|head|body)\b)",
        "an HTML page",
        f"download the raw file, or {_SAVE_AS_CSV}",
    ),
    (r"<\?xml\b", "XML", _SAVE_AS_CSV),
    (r"\{\\rtf", "rich text (RTF)", "save it as plain text"),
    (r"(%.*\n\s*)*(?i:@relation\b)", "an ARFF file", _SAVE_AS_CSV),
    (r"(.*\n){0,9}[^&\n]* & .*\\\\ *(\\hline)?\n", "a LaTeX table", _SAVE_AS_CSV),
    (r"version https://git-lfs", "a Git LFS pointer, not the data", "run git lfs pull"),
    (
        r"[-+\d.]+( \d+:[-+\d.eE]+)* \d+:-?\d*\.\d+( \d+:[-+\d.eE]+)+ *\n",
        "in LIBSVM's sparse format",
        _SAVE_AS_CSV,
    ),
)
# Text has no such bytes, in any encoding but UTF-16 and UTF-32.
_CONTROLS = re.compile(rb"[\x01-\x08\x0e-\x19]")
_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")
# In order of preference. UTF-16 and UTF-32 need their byte-order mark.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]


def read_file(request: ReadRequest, audio: AudioRequest) -> DataTable:
    """The table in WAV files, or in a text file, a workbook or a NumPy file, which may be gzipped."""
    if os.path.isdir(request.source):
        return read_folder(request.source, audio)
    with open(request.source, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        _check_bytes(size)
        content = file.read() if size else file.read(MAX_DATA_FILE_BYTES + 1)  # A pipe has no size.
    _check_bytes(len(content))
    if WAV_SIGNATURE.match(content):
        return read_wav(request.source, audio)
    if content.startswith(b"\x1f\x8b"):
        content = _gunzip(content)
    members = _zip_members(content) if content.startswith((b"PK\x03\x04", b"PK\x05\x06")) else None
    if content.startswith(b"\x93NUMPY") or any(name.endswith(".npy") for name in members or ()):
        return read_numpy(request.source, content, spikes=request.spikes)
    if members is None:
        _refuse_binary(content)
        text = io.TextIOWrapper(io.BytesIO(content), find_encoding(content))
        _refuse_other_text(text.read(_HEAD_BYTES).removeprefix("\N{BYTE ORDER MARK}"))
        table = read_delimited(text, content, request)
    elif any(name.endswith("workbook.xml") for name in members):
        table = read_workbook(content, request)
    else:
        raise _unreadable_error(content)
    return without_totals(table, request.words, only_last=request.keep_empty)


def _check_bytes(size: int) -> None:
    if size > MAX_DATA_FILE_BYTES:
        raise HwnnError(
            f"a data file can have at most {MAX_DATA_FILE_BYTES >> 30} GiB, unpacked; use fewer rows"
        )


def _gunzip(content: bytes) -> bytes:
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_DATA_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise HwnnError("this gzip file is damaged or cut short; copy or download it again") from None
    _check_bytes(len(unpacked))
    return unpacked


def _zip_members(content: bytes) -> list[str]:
    try:
        return zipfile.ZipFile(io.BytesIO(content)).namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise HwnnError(
            "this .xlsx, .npz or ZIP file is damaged or cut short; save or copy it again"
        ) from None


def _refuse_binary(content: bytes) -> None:
    """Raise, with the kind of file, unless `content` can be text."""
    head = content[:_HEAD_BYTES]
    for signature, kind, remedy in _BINARY_KINDS:
        if re.match(signature, head):
            raise HwnnError(f"this is {kind}; {remedy}")
    if _CONTROLS.search(head) and not head.startswith(_BYTE_ORDER_MARKS):
        raise _unreadable_error(content)


def _refuse_other_text(start: str) -> None:
    """Raise, with the kind of file, if text that begins with `start` is in a format other than a table's."""
    for pattern, kind, remedy in _TEXT_KINDS:
        if re.match(pattern, start.lstrip()):
            raise HwnnError(f"this is {kind}; {remedy}")


def _unreadable_error(content: bytes) -> HwnnError:
    """The error for a file that is not text."""
    import filetype

    kind = filetype.guess(content[:_HEAD_BYTES])
    if kind is None:
        return HwnnError(f"this is binary data, or text in neither UTF-8 nor Windows-1252; {_READABLE}")
    is_packed = kind.extension in ("zip", "tar", "bz2", "xz", "zst", "7z", "rar", "gz", "lz4")
    remedy = "unpack it first" if is_packed else _READABLE
    if kind.mime.startswith("audio/"):
        remedy = "convert it to a plain WAV file"
    return HwnnError(f"this is a file of type {kind.extension.upper()} ({kind.mime}); {remedy}")


def find_encoding(content: bytes) -> str:
    """The codec of a text file. Decoding with it may leave a byte-order mark."""
    import charset_normalizer

    # The library's own ranking suits prose, and takes some UTF-8 tables with signs and units for cp1252.
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        raise _unreadable_error(content)
    encoding = min((match.encoding for match in matches), key=_ENCODINGS.index)
    if encoding == "cp1252":
        note("The file is not in UTF-8, so it is read as Windows-1252.")
    return encoding
