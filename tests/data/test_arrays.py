import numpy as np
import pytest

from hwnn import HwnnError
from hwnn.data import arrays, digits, read

X, Y = np.arange(24).reshape(6, 2, 2), np.array(["a", "b"] * 3)


def test_the_digits_are_whole():
    x, y = digits()
    assert (x.shape, x.min(), x.max()) == ((1797, 64), 0, 16)
    assert np.bincount(y).tolist() == [178, 182, 177, 183, 181, 182, 181, 179, 174, 180]


def test_files_tuples_and_mappings_agree(tmp_path):
    np.savez(tmp_path / "d.npz", X=X, Y=Y.astype("S"))
    for data in tmp_path / "d.npz", (X, Y), (X.tolist(), list(Y)), {"x": X, "y": Y}:
        table = read(data)
        assert [field.numbers()[1] for field in table.fields] == [4, 5, 6, 7]
        assert table.labels[0].categories() == ("a", "b")


def test_a_ready_split_is_kept():
    table = read({"x_train": X[:4], "y_train": Y[:4], "x_test": X[4:], "y_test": ["c", "a"]})
    assert (len(table), table.test_start) == (6, 4)
    assert table.test_rows().fields[0].numbers().tolist() == [16, 20]
    assert table.test_rows().labels[0].words().distinct == ["c", "a"]


def test_one_hot_labels_become_class_numbers():
    assert read((X[:3], np.eye(3)[[2, 0, 1]])).labels[0].numbers().tolist() == [2, 0, 1]


def test_a_data_frame_keeps_its_names():
    class Frame:
        columns = ("size", "kind")

        def __array__(self, dtype=None, copy=None):
            return np.array([[1.5, "oak"], [None, "elm"]], object)

    table = read(Frame())
    assert table.names == ["size", "kind"]
    np.testing.assert_equal(table.fields[0].numbers(), [1.5, np.nan])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, Y[:5]), "x has 6 rows, but y has 5"),
        ([[1, 2], [3]], "rows differ in length"),
        (np.empty((0, 3)), "expected an array"),
        (np.ones((2, 2), complex), "real numbers"),
        (None, "expected an array"),
        ({"images": X}, "its arrays are images; name them x and y"),
        ({"x_train": X, "y_train": Y[:5], "x_test": X[:5], "y_test": Y}, "do not agree"),
    ],
)
def test_bad_arrays_are_refused(data, message):
    with pytest.raises(HwnnError, match=message):
        read(data)


def test_pickles_damage_and_bombs_are_refused(tmp_path, monkeypatch):
    path = tmp_path / "d.npz"
    np.savez(path, x=np.array([{}, {}], object))
    with pytest.raises(HwnnError, match="never loaded"):
        read(path)
    np.savez_compressed(path, x=np.zeros((1000, 100)))
    whole = path.read_bytes()
    for damaged in whole[:200], whole[:100] + b"\xff" * 20 + whole[120:]:
        path.write_bytes(damaged)
        with pytest.raises(HwnnError, match="damaged"):
            read(path)
    path.write_bytes(whole)
    monkeypatch.setattr(arrays, "MAX_ARRAY_BYTES", 100_000)
    with pytest.raises(HwnnError, match="its arrays take over"):
        read(path)


def test_samples_come_back_as_one_array_with_no_copy():
    x = X.astype(np.int16)
    assert np.shares_memory(read((x, Y)).samples(), x)
    table = read({"x_train": x[:4], "y_train": Y[:4], "x_test": x[4:], "y_test": Y[4:]})
    np.testing.assert_array_equal(table.test_rows().samples(), x[4:], strict=True)
