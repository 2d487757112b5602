"""Inspecting parts: whether a defect is present, pass, fail or review, and defects as objects."""
