"""Interpreters, their pools and threads, and what crosses between them."""
