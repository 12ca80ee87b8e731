"""The parts of TreeSHAP that all backends share. `kernels/shap.py` describes the method."""
