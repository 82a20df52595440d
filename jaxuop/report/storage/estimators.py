"""Other libraries' fitted estimators as bytes: scikit-learn's through skops, XGBoost's in its own format."""

import io
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from ...data.archives import check_unpacked_size

# Plain containers of numbers that skops does not accept unasked. No other type is ever built.
_TRUSTED = [
    "numpy.dtype",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.tree._tree.Tree",
    *(
        f"sklearn.gaussian_process.kernels.{name}"
        for name in ("ConstantKernel", "Matern", "Product", "RBF", "Sum", "WhiteKernel")
    ),
]


def sklearn_to_bytes(estimator: Any) -> bytes:
    import skops.io

    data = skops.io.dumps(estimator)
    # Better refused now than found unreadable later.
    if unknown := sorted(set(skops.io.get_untrusted_types(data=data)) - set(_TRUSTED)):
        raise ValueError(f"Cannot save {estimator!r}: it holds {unknown}, which cannot be loaded safely.")
    return data


def sklearn_from_bytes(data: bytes) -> Any:
    import skops.io

    # skops writes its archives uncompressed.
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_unpacked_size(archive, len(data))
    return skops.io.loads(data, trusted=_TRUSTED)


def xgboost_to_bytes(estimator: Any) -> bytes | None:
    if not estimator.__sklearn_is_fitted__():
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.ubj")
        estimator.save_model(path)
        return path.read_bytes()


def xgboost_from_bytes(name: str, settings: dict[str, Any], data: bytes | None) -> Any:
    import xgboost

    kinds = (xgboost.XGBRegressor, xgboost.XGBClassifier, xgboost.XGBRFRegressor, xgboost.XGBRFClassifier)
    estimator = {kind.__name__: kind for kind in kinds}[name](**settings)
    if data is not None:
        estimator.load_model(bytearray(data))
    return estimator
