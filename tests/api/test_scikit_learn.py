import numpy as np
import pytest

import duacompiler as duac
from tests.networks import session

skl2onnx = pytest.importorskip("skl2onnx")
sklearn = pytest.importorskip("sklearn")
from sklearn import datasets, ensemble, linear_model, neural_network, pipeline, preprocessing  # noqa: E402

X, Y = datasets.make_classification(600, 8, n_informative=5, n_classes=3, random_state=0)
X = X.astype(np.float32)
NAMES = np.array(["ash", "elm", "oak"])[Y]
MLP = {"hidden_layer_sizes": (8,), "max_iter": 60, "random_state": 0, "learning_rate_init": 0.02}
ESTIMATORS = {
    "mlp with names": (neural_network.MLPClassifier(**MLP), NAMES),
    "binary mlp": (neural_network.MLPClassifier(**MLP), Y == 1),
    "mlp regressor": (neural_network.MLPRegressor(**MLP), X[:, 0] * Y),
    "scaled logistic": (
        pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
        Y,
    ),
    "binary logistic": (linear_model.LogisticRegression(), 1 * (Y == 1)),
    "ridge": (linear_model.Ridge(), X[:, :2] + Y[:, None]),
}


def numbers(output):
    return np.array([list(row.values()) for row in output]) if isinstance(output, list) else output


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_fresh_export_compiles_and_runs_at_any_batch_size(name):
    estimator, target = ESTIMATORS[name]
    source = skl2onnx.to_onnx(estimator.fit(X, target), X[:1])
    compiled = duac.compile(
        source, data=X, labels=NAMES if "names" in name else None, draws=300, filters="seeded"
    )
    (epsilon,) = compiled.report.epsilon.values()
    for size in (1, 7, 64):
        found = session(compiled.model).run(None, {"X": X[:size], "duac_seed": np.zeros(2, np.int32)})
        expected = session(source).run(None, {"X": X[:size]})
        assert type(found[-1]) is type(expected[-1])
        assert 0 < np.abs(numbers(found[-1]) - numbers(expected[-1])).max() < 2 * epsilon


def test_trees_are_refused_by_name():
    source = skl2onnx.to_onnx(ensemble.RandomForestRegressor(2, max_depth=2).fit(X, Y), X[:1])
    with pytest.raises(duac.DuacError, match="TreeEnsembleRegressor"):
        duac.compile(source, data=X)
