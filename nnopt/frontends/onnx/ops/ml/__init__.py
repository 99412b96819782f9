"""Classic machine learning, as converted from scikit-learn, LightGBM and XGBoost."""

from nnopt.frontends.onnx.ops.ml import features, linear, svm, trees  # noqa: F401
