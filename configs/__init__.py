"""Hydra configs. This file lets the wheel ship them as `vision_uq.configs`."""
