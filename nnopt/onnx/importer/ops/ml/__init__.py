"""Classic machine learning, as converted from scikit-learn, LightGBM and XGBoost."""

from nnopt.onnx.importer.ops.ml import features, linear, svm, trees  # noqa: F401
