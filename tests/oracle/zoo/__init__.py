"""transformers' architectures, tiny and with random weights. `export.py` writes their files."""
