"""The scikit-learn interface: parameters, validation and fitted attributes."""
