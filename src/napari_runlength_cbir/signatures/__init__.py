"""Samples to feature vectors: run lengths, and one module or package per signature method."""
