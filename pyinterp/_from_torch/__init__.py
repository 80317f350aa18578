"""The only code that imports PyTorch: exporting, and lending its operators."""
