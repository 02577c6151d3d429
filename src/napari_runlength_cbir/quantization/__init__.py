"""Colour quantization: codebook fitting, code assignment, distortion and the choice of k."""
