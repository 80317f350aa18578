"""Keys, overrides, modes, schemas and inspection: the dispatcher's Python face."""
