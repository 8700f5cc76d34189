import pickle

import numpy as np
import pytest

import duacompiler as duac
from duacompiler.data.dataset import Dataset
from tests.networks import normal


def port(*shape, dtype="float32", name="x"):
    return duac.Port(name=name, dtype=dtype, shape=shape)


def taken(data, *ports, labels=None, shapes=None):
    dataset = Dataset(data, labels, ports, shapes or {})
    return dataset.take(np.arange(dataset.size))


IMAGES = np.arange(5 * 12).reshape(5, 3, 2, 2)


@pytest.mark.parametrize("batch", ["N", 1, None])
@pytest.mark.parametrize(
    "data",
    [
        IMAGES.astype(np.uint8),
        IMAGES * 1.0,
        IMAGES.reshape(5, 12),
        IMAGES[:, None],
        np.asfortranarray(IMAGES),
        IMAGES.astype(">f4"),
    ],
)
def test_types_and_layouts_give_the_same_examples(data, batch):
    x = taken(data, port(batch, 3, 2, 2)).arrays["x"]
    assert x.dtype == np.float32 and np.array_equal(x, IMAGES[:, None])


def test_examples_may_lie_along_the_models_own_batch_axis():
    state = normal(2, 9, 4)
    by_row, by_model = (
        taken(data, port(2, "batch", 4)).arrays["x"] for data in (state.swapaxes(0, 1), state)
    )
    assert by_row.shape == (9, 2, 1, 4) and np.array_equal(by_row, by_model)


def test_a_fixed_batch_is_filled_with_the_example():
    assert np.array_equal(taken(IMAGES, port(4, 3, 2, 2)).arrays["x"], np.repeat(IMAGES[:, None], 4, axis=1))


def test_several_inputs_with_tokens_and_a_scalar():
    ports = (
        port("N", "T", dtype="int64", name="ids"),
        port(dtype="int64", name="rate"),
        port("N", name="gain"),
    )
    examples = taken({"ids": np.ones((5, 7)), "rate": np.array(16000), "gain": np.arange(5)}, *ports)
    assert {name: (x.shape, x.dtype.name) for name, x in examples.feeds(4).items()} == {
        "ids": ((1, 7), "int64"),
        "rate": ((), "int64"),
        "gain": ((1,), "float32"),
    }


def test_flat_rows_take_open_sizes_from_shape():
    x = taken(IMAGES.reshape(5, 12), port("N", 3, "H", "W"), shapes={"x": (1, 3, 2, 2)}).arrays["x"]
    assert np.array_equal(x, IMAGES[:, None])


@pytest.mark.parametrize(
    ("data", "ports", "message"),
    [
        (
            IMAGES.transpose(0, 2, 3, 1),
            [port("N", 3, 2, 2)],
            r"expects data of shape \[examples, 3, 2, 2\].*not \[5, 2, 2, 3\]",
        ),
        (np.array([[1.0], [np.nan]]), [port("N", 1)], "example 2 holds nan"),
        (np.array([[1e6]]), [port("N", 1, dtype="float16")], "finite float16"),
        (np.array([[1.5]]), [port("N", 1, dtype="int64")], "whole int64"),
        (np.array([["a"]]), [port("N", 1)], "expects float32 values"),
        (np.zeros((0, 1)), [port("N", 1)], "no values"),
        (IMAGES, [port("N"), port("N", name="z")], "give an .npz"),
        ({"x": IMAGES, "y": IMAGES}, [port("N"), port("N", name="z")], r"none for the inputs \['z'\]"),
        (
            {"x": np.ones(3), "z": np.ones(4)},
            [port("N"), port("N", name="z")],
            "3 examples, and another has 4",
        ),
    ],
)
def test_wrong_data_get_a_message_that_says_what_was_expected(data, ports, message):
    with pytest.raises(duac.DuacError, match=message):
        taken(data, *ports)


@pytest.mark.parametrize("labels", [[2, 0, 1], [[2.0], [0.0], [1.0]], np.eye(3)[[2, 0, 1]]])
def test_labels_may_be_a_column_or_one_hot(labels):
    assert taken(np.ones(3), port("N"), labels=labels).labels.tolist() == [2, 0, 1]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("form", ["npy", "npz", "pickle"])
def test_nothing_is_ever_unpickled(tmp_path, form):
    path, trap = tmp_path / f"data.{form.replace('pickle', 'npy')}", np.array([Trap(tmp_path / "sprung")])
    if form == "pickle":
        path.write_bytes(pickle.dumps(trap))
    else:
        (np.save if form == "npy" else np.savez)(path, trap)
    with pytest.raises(duac.DuacError, match="Python objects"):
        taken(path, port("N"))
    assert not (tmp_path / "sprung").exists()


def saved(folder, text):
    (folder / "file.csv").write_text(text)
    return folder / "file.csv"


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,2\n",
        "b,a\n2,1\n",
        "B,A\n2,1\n",
        "who,b,town,note,a,more\nAda,2,Rome,new,1,\n",
        "1,2\n",
        ",0,1\n0,1,2\n",
    ],
)
def test_columns_are_matched_by_name(text, tmp_path):
    dataset = Dataset(saved(tmp_path, text), None, [port("N", 2)], {}, columns=("a", "b"))
    assert dataset.take(np.arange(dataset.size)).arrays["x"].tolist() == [[[1, 2]]]


@pytest.mark.parametrize(
    ("text", "message"), [("a,c\n1,2\n", "lack the column 'b'"), ("a,b,a\n1,2,3\n", "are named 'a'")]
)
def test_a_missing_or_repeated_column_is_named(text, message, tmp_path):
    with pytest.raises(duac.DuacError, match=message):
        Dataset(saved(tmp_path, text), None, [port("N", 2)], {}, columns=("a", "b"))


def test_only_a_header_gives_names(tmp_path):
    assert Dataset(saved(tmp_path, "p,q\n1,2\n"), None, [port("N", 2)], {}).columns == ("p", "q")
    assert Dataset(np.ones((1, 2)), None, [port("N", 2)], {}, columns=("p", "q")).columns == ()


def groups_of(given, folder):
    groups = saved(folder, given) if isinstance(given, str) else given
    return Dataset(np.ones(3), None, [port("N")], {}, groups=groups).groups


@pytest.mark.parametrize(
    "given",
    [
        [7, 3, 7],
        np.array([["b"], ["a"], ["b"]], object),
        "7\n3\n7\n",
        "patient\np7\np3\np7\n",
        "Ada King\nBo\nAda King",
        'Scans of May\n""\npatient\n7\n3\n7\n',
        "name\nAda\nBo\nAda",
        ",id\n0,7\n1,3\n2,7\n",
        f"{2**60}\n{2**60 + 1}\n{2**60}\n",
    ],
)
def test_forms_of_groups(given, tmp_path):
    groups = groups_of(given, tmp_path)
    assert groups.dtype == np.int64 and groups.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([1, 2], "3 examples, not for 2"),
        ("patient\np1\np2\n", "not for 2"),
        ("1\n2\n3\n4\n", "not for 4"),
        ([1, np.nan, 2], "row 2: the group is missing"),
        (["a", None, "b"], "row 2: the group is missing"),
        ("id\n1\nNA\n2\n", "line 3: the group is missing"),
        ("1,2\n1,2\n1,2\n", "line 1: expected one column"),
        (np.ones((3, 2)), "one column"),
    ],
)
def test_wrong_groups(given, message, tmp_path):
    with pytest.raises(duac.DuacError, match=message):
        groups_of(given, tmp_path)


def test_every_row_has_a_fingerprint_beside_an_empty_cache():
    ports = port("N"), port("N", "past", 4, name="cache")
    dataset = Dataset({"x": [1, 2, 1], "cache": np.zeros((3, 0, 4))}, None, ports, {"cache": (1, 0, 4)})
    first, second, third = dataset.fingerprints()
    assert first == third != second and dataset.take(np.arange(3)).feeds(0)["cache"].shape == (1, 0, 4)
