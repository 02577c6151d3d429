"""The default signature method, "multiscale", and its kernels."""
