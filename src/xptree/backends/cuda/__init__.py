"""Level-wise growth and prediction on an NVIDIA GPU, in kernels that `cupyx.jit` transpiles."""
