"""Classic machine learning, as converted from scikit-learn, LightGBM and XGBoost."""

from nnopt.onnx.importer.ops.ml import features, linear, trees  # noqa: F401
