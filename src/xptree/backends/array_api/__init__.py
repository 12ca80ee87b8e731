"""The kernels in Array API code. They define the model; start with `search`."""
