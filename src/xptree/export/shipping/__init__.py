"""Conversion of models to SQL, ONNX and scikit-learn."""
