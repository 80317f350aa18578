"""The scenarios. Each module's `start(run)` makes interpreters and starts workers on them.

Tenants import these modules too, for the functions that run inside them.
"""
