"""Each kind of file is read as the same table, or named for what it is."""

import bz2
import datetime
import gzip
import io
import pickle
import tarfile
import zipfile

import numpy as np
import openpyxl
import pytest

from hwnn import HwnnError
from hwnn.data import collect_notes, files, read, workbook

ROWS = [["Größe °C", "rpm", "kind"], [1.234, 900, "süß"], [-2.5, 1200, "café"], [0.125, 4800, "süß"]]
TEXT = "".join(",".join(map(str, row)) + "\r\n" for row in ROWS)


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        (tmp_path / "data").write_bytes(content)
        return read(tmp_path / "data", **options)

    return load


def saved(save, *arguments):
    file = io.BytesIO()
    save(file, *arguments)
    return file.getvalue()


def xlsx(rows=ROWS, edit=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if edit:
        edit(book, book.active)
    return saved(book.save)


def with_other_sheets(book, sheet):
    book.create_sheet("About", 0).append(["Measured in", 2024])
    hidden = book.create_sheet("Old", 0)
    hidden.sheet_state = "hidden"
    for row in range(9):
        hidden.append([row, row])


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("table.csv", TEXT)


def tarred(file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("table.csv"))


RECORDS = np.array(list(map(tuple, ROWS[1:])), list(zip(ROWS[0], ("f8", "i4", "U4"), strict=True)))
FILES = {
    "utf-8": TEXT.encode(),
    "windows-1252": TEXT.encode("cp1252"),
    "utf-16": TEXT.encode("utf-16"),
    "joined with marks": TEXT.encode("utf-8-sig") + TEXT.splitlines()[0].encode("utf-8-sig"),
    "gzip": gzip.compress(TEXT.encode("cp1252")),
    "structured npy": saved(np.save, RECORDS),
    "gzipped npy": gzip.compress(saved(np.save, RECORDS)),
    "npz of one array": saved(np.savez, RECORDS),
    "xlsx": xlsx(),
    "xlsx with margins": xlsx([[], [None, "Our motors"], [], *([None, None, *row] for row in ROWS)]),
    "xlsx from C3": xlsx([[], [], *([None, None, *row] for row in ROWS)]),
    "xlsx with a total": xlsx([*ROWS, [], ["Total", 6900], ["Source: our own rig"]]),
    "xlsx with other sheets": xlsx(edit=with_other_sheets),
    "xlsx with numbers as text": xlsx([ROWS[0], [1.234, "900,0", "süß"], [-2.5, "1.200", "café"], ROWS[3]]),
}


@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_gives_the_same_table(load, kind):
    table = load(FILES[kind])
    assert table.names == ROWS[0]
    assert [field.numbers().tolist() for field in table.fields[:2]] == [
        [1.234, -2.5, 0.125],
        [900, 1200, 4800],
    ]
    assert [table.fields[2].cell(row) for row in range(3)] == ["süß", "café", "süß"]


@pytest.mark.parametrize("name", ["µs", "±", "“x”", "m/s²", "Ω", "€", "温度", "½ ‰ ™"])
def test_utf_8_is_never_taken_for_windows_1252(load, name):
    assert load(f"{name},a\n0.5,1\n".encode()).names == [name, "a"]


def test_a_plain_array_is_a_whole_table(load):
    table = load(saved(np.save, np.arange(6).reshape(3, 2)))
    assert [field.numbers().tolist() for field in table.fields] == [[0, 2, 4], [1, 3, 5]]


def test_a_sheet_gives_its_row_numbers_dates_errors_and_merged_cells(load):
    day = datetime.datetime(2024, 3, 1, 8, 30)
    rows = [[], ["day", "size", "kind"], [day, 1, "oak"], [day, "#DIV/0!"], [], [day, 3, "elm"]]
    table = load(xlsx(rows, lambda _, sheet: sheet.merge_cells("C3:C4")), keep_empty=True)
    assert table.lines.tolist() == [3, 4, 5, 6]
    assert table.fields[0].cell(0) == "2024-03-01 08:30:00"
    np.testing.assert_equal(table.fields[1].numbers(), [1, np.nan, np.nan, 3])
    assert [table.fields[2].cell(row) for row in range(4)] == ["oak", "oak", "", "elm"]


def test_the_sheet_with_a_network_s_columns_is_taken_and_named(load):
    def add_sheet(book, _):
        sheet = book.create_sheet("New")
        sheet.append(["a", "b"])
        sheet.append([1, 2])

    with collect_notes() as notes:
        assert load(xlsx(edit=add_sheet), names=["a", "b"]).names == ["a", "b"]
    assert "Read the sheet 'New', and not 'Sheet'" in notes[0]


OTHERS = {
    "ZIP .*unpack": saved(zipped),
    "BZ2 .*unpack": bz2.compress(TEXT.encode()),
    "TAR": saved(tarred),
    "PNG": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01",
    "WAV": b"RIFF\x24\0\0\0WAVEfmt \x10\0\0\0\x01\0",
    "pickle": pickle.dumps(ROWS),
    "Parquet": b"PAR1\x15\x04",
    "HDF5": b"\x89HDF\r\n\x1a\n",
    "MATLAB": b"MATLAB 5.0 MAT-file, Platform",
    r"\.xls workbook": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "PDF": b"%PDF-1.7\n",
    "JSON": b'[\n {"a": 1, "b": 2},\n {"a": 3, "b": 4}\n]',
    "is JSON": "[[1, 2],\n [3, 4]]".encode("utf-16"),
    "HTML": b"\n<!DOCTYPE html>\n<html>",
    "ARFF": b"% Trees\n\n@RELATION trees\n@data\n1,2\n",
    "LIBSVM": b"1 1:0.5 3:2\n-1 2:1.5 3:1\n",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\nsize 12\n",
    "gzip file is damaged": FILES["gzip"][:-9],
    "damaged or cut short": FILES["xlsx"][:-200],
    "workbook is damaged": FILES["xlsx"][:300] + bytes(2000) + FILES["xlsx"][2300:],
    "NumPy file is damaged": FILES["structured npy"][:-9],
    "never loaded": saved(np.save, np.array([{}, {}])),
    "no rows of data": xlsx([]),
}


@pytest.mark.parametrize("message", OTHERS)
def test_any_other_file_is_named(load, message):
    with pytest.raises(HwnnError, match=f"data: .*{message}"):
        load(OTHERS[message])


def test_limits_hold_for_the_unpacked_size(load, monkeypatch):
    with pytest.raises(HwnnError, match="reaches to XFD1048576"):
        load(xlsx(edit=lambda _, sheet: sheet.cell(2**20, 2**14, 1)))
    monkeypatch.setattr(workbook, "MAX_WORKBOOK_BYTES", len(FILES["xlsx"]))
    with pytest.raises(HwnnError, match="a workbook can have at most"):
        load(FILES["xlsx"])
    monkeypatch.setattr(files, "MAX_DATA_FILE_BYTES", 1000)
    with pytest.raises(HwnnError, match="a data file can have at most"):
        load(gzip.compress(b"1,2\n" * 251))
