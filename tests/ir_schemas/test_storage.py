import json
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import duacompiler as duac
from duacompiler.ir_schemas.storage import json_schema
from tests.importing.test_weights import CASES
from tests.networks import mlp, residual_cnn

MODELS = {
    "tree": (mlp(2, 3, 1), ["edge-replication:copies=3,topology=tree", "first-layer-precomposition"]),
    "subsets": (mlp(2, 3, 1, activation="Softplus"), ["subset-expansion", "copy-averaging:copies=9"]),
    "cnn": (residual_cnn(), ["edge-replication:copies=100000000000000000000000"]),
    **{name: (CASES[name][0], ["edge-replication"]) for name in ("loop", "lstm", "linear regressor")},
}


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_ir_exports_the_same_bytes(tmp_path, name):
    source, passes = MODELS[name]
    ir = duac.opt(source, passes=passes, output=tmp_path / "a.ir")
    again = duac.opt(tmp_path / "a.ir", output=tmp_path / "b.ir")
    assert duac.export(again).SerializeToString() == duac.export(ir).SerializeToString()
    assert (tmp_path / "a.ir").read_bytes() == (tmp_path / "b.ir").read_bytes()


def test_narrow_floats_and_text_keep_their_types(tmp_path):
    constants = {
        "narrow": np.array([1.5], ml_dtypes.bfloat16),
        "text": np.array(["é", "b"]),
        "flag": np.array(True),
    }
    duac.save(duac.load(mlp(2, 2)).replace(constants=constants), tmp_path / "a.ir")
    for name, found in duac.load(tmp_path / "a.ir").constants.items():
        assert found.dtype == constants[name].dtype and np.array_equal(found, constants[name])


def test_a_newer_format_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.ir", "w") as archive:
        archive.writestr("model.json", '{"version": 3}')
    with pytest.raises(duac.DuacError, match="has version 3"):
        duac.load(tmp_path / "a.ir")


def test_the_published_schema_is_current_and_describes_saved_files(tmp_path):
    jsonschema = pytest.importorskip("jsonschema")
    schema = json.loads(Path(__file__).parents[2].joinpath("docs", "ir.schema.json").read_text())
    assert schema["$defs"].keys() == json_schema()["$defs"].keys()
    for source, passes in MODELS.values():
        duac.opt(source, passes=passes, output=tmp_path / "a.ir")
        jsonschema.validate(json.loads(zipfile.ZipFile(tmp_path / "a.ir").read("model.json")), schema)
