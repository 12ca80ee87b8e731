"""From Python functions to launched CUDA kernels. Nothing in this package is specific to trees."""
