"""Naming the kinds of file that hold no table that hwnn reads."""

import re

from hwnn.errors import HwnnError

READABLE = "give a table as CSV, .csv.gz, .xlsx, .npy or .npz"
# Enough for any signature.
HEAD_BYTES = 8192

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
    (rb"%PDF-\d", "a PDF document", READABLE),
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
    (r"version https://git-lfs", "a Git LFS pointer, not the data", "run git lfs pull"),
    (
        r"[-+\d.]+( \d+:[-+\d.eE]+)* \d+:-?\d*\.\d+( \d+:[-+\d.eE]+)+ *\n",
        "in LIBSVM's sparse format",
        _SAVE_AS_CSV,
    ),
)
# Text has no such bytes, in any encoding but UTF-16 and UTF-32.
_CONTROLS = re.compile(rb"[\x01-\x08\x0e-\x19]")
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")


def refuse_binary(content: bytes) -> None:
    """Raise, with the kind of file, unless `content` can be text."""
    head = content[:HEAD_BYTES]
    for signature, kind, remedy in _BINARY_KINDS:
        if re.match(signature, head):
            raise HwnnError(f"this is {kind}; {remedy}")
    if _CONTROLS.search(head) and not head.startswith(_WIDE_MARKS):
        raise unreadable(content)


def refuse_other_text(start: str) -> None:
    """Raise, with the kind of file, if text that begins with `start` is in a format other than a table's."""
    for pattern, kind, remedy in _TEXT_KINDS:
        if re.match(pattern, start.lstrip()):
            raise HwnnError(f"this is {kind}; {remedy}")


def unreadable(content: bytes) -> HwnnError:
    """The error for a file that is not text."""
    import filetype

    kind = filetype.guess(content[:HEAD_BYTES])
    if kind is None:
        return HwnnError(f"this is binary data, or text in neither UTF-8 nor Windows-1252; {READABLE}")
    is_packed = kind.extension in ("zip", "tar", "bz2", "xz", "zst", "7z", "rar", "gz", "lz4")
    remedy = "unpack it first" if is_packed else READABLE
    return HwnnError(f"this is a file of type {kind.extension.upper()} ({kind.mime}); {remedy}")
