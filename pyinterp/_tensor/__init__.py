"""Tensor's methods, indexing, printing and conversion."""
