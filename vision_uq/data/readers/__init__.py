"""The readers of formats, which `data/formats.py` lists, and the parts that they share."""
