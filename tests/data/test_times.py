from datetime import datetime, timedelta

import numpy as np
import pytest

from hwnn import HwnnError
from hwnn.data import find_times, holds_dates, read, times

ROWS = 40
MOMENTS = [datetime(2023, 12, 20) + timedelta(hours=31 * n) for n in range(ROWS)]
ORDER = np.random.default_rng(0).permutation(ROWS).tolist()


@pytest.fixture
def load(tmp_path):
    def load(**columns):
        columns |= {"size": [n % 7 + 0.5 for n in range(ROWS)], "kind": ["oak", "elm"] * (ROWS // 2)}
        rows = [columns, *zip(*columns.values(), strict=True)]
        (tmp_path / "t.csv").write_text("".join(";".join(map(str, row)) + "\n" for row in rows))
        return read(tmp_path / "t.csv")

    return load


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S+01:00", "%Y/%m/%d", "%Y%m%d_%H%M%S"),
        *(
            "%d.%m.%Y %H:%M",
            "%d/%m/%Y",
            "%m/%d/%Y %I:%M %p",
            "%m/%d/%y",
            "%d-%b-%y",
            "%a, %d %b %Y",
            "%B %d, %Y",
        ),
        *("%Y%m%d", "%Y%m%d%H%M"),
    ],
)
def test_dates_give_the_order_of_shuffled_rows(load, form):
    found = find_times(load(date=[MOMENTS[n].strftime(form) for n in ORDER]))
    assert (found.field.name, found.in_order) == ("date", False)
    assert found.values.argsort().argsort().tolist() == ORDER


def test_a_date_and_a_time_of_day_count_together(load):
    table = load(day=[f"2024-01-{1 + n // 10:02}" for n in ORDER], at=[f"{n % 10 + 5}:30" for n in ORDER])
    assert find_times(table).values.tolist() == ORDER


def test_dates_that_could_start_with_the_day_or_the_month_are_read_as_a_log(load):
    for form in "{day}/{month}/2024", "{month}/{day}/2024":
        dates = [form.format(day=1 + n % 10, month=1 + n // 10) for n in range(ROWS)]
        assert (np.diff(find_times(load(date=dates)).values) > 0).all()


@pytest.mark.parametrize(
    ("name", "cells", "is_date", "is_log"),
    [
        ("timestamp", range(1_700_000_000, 1_700_000_000 + ROWS), True, True),
        ("Date", range(45_000, 45_000 + ROWS), True, True),
        ("clock", [f"{(n + 10) % 24}:00" for n in range(ROWS)], True, True),
        ("lap", [f"1:{n:02}" for n in ORDER], True, False),
        ("time_s", [n / 4 for n in range(ROWS)], False, True),
        ("time_s", ORDER, False, False),
        ("frequency", range(1_700_000_000, 1_700_000_000 + ROWS), False, False),
        ("Tag", [45_000 + n / 2 for n in range(ROWS)], True, True),
        ("week", range(45_000, 45_000 - 7 * ROWS, -7), True, True),
        ("timestamp", [45_000 + n / 8 for n in ORDER], True, True),
        ("updates", [45_000 + n for n in ORDER], False, False),
        ("period", [f"{1990 + n // 4}Q{1 + n % 4}" for n in ORDER], True, True),
        ("price", range(45_000, 45_000 + 50 * ROWS, 50), False, False),
        ("time_ms", [21_000 + 900 * n for n in ORDER], False, False),
        ("time_s", range(ROWS, 0, -1), False, True),
        ("year", [1990 + n // 10 for n in range(ROWS)], False, False),
        ("version", [f"1.2.{n}" for n in range(ROWS)], False, False),
        ("age", ["10-19", "20-29"] * 20, False, False),
        ("month", ["may", "jun"] * 20, False, False),
    ],
)
def test_which_column_gives_the_time(load, name, cells, is_date, is_log):
    table = load(**{name: cells})
    assert (holds_dates(table.fields[0]), find_times(table) is not None) == (is_date, is_log)


def test_a_column_is_examined_for_dates_once(load, monkeypatch):
    table = load(date=[each.date() for each in MOMENTS])
    examined = []
    text_form = times._text_form
    monkeypatch.setattr(times, "_text_form", lambda field: examined.append(field) or text_form(field))
    assert holds_dates(table.fields[0]) and find_times(table).field is table.fields[0]
    assert examined == list(table.fields)


def test_groups_come_from_a_column_or_an_array(load):
    table = load(subject=["Ann", "ann ", "Bo", "Cy"] * 10).grouped_by("Subject")
    assert table.groups()[:5].tolist() == [0, 0, 1, 2, 0]
    arrays = {"x": np.ones((3, 2)), "y": [0, 1, 0], "group": [7, 3, 7]}
    assert read(arrays).groups().tolist() == [1, 0, 1]
    with pytest.raises(HwnnError, match="for --group give one of"):
        table.grouped_by("patient")
    with pytest.raises(HwnnError, match="line 3, column 'subject': the group is missing"):
        load(subject=["Ann", ""] * 20).grouped_by(1).groups()
    with pytest.raises(HwnnError, match="one value for each of the 3 rows"):
        read(arrays | {"group": [1, 2]})
