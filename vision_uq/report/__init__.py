"""Plots, and the one self-contained HTML page that holds them."""
