"""Tenants as a service: `pyinterp serve`, and `pyinterp.serve.ray` for Ray Serve."""
