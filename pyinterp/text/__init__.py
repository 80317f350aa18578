"""Tokenising and the generation loop, in the main interpreter."""
