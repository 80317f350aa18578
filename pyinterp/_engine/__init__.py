"""Requests, and the scheduler that batches them. docs/internals/engine.md gives the design."""
