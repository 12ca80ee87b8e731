"""The backend interface, and the formulas that all backends share."""
