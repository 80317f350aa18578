"""PyTorch's spellings, apart from `library` and `nn`."""
