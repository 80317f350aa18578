"""Speed and memory, each measured as a ratio to a peer in the same run. See harness.py."""
