"""Temperatures, and the thresholds of prediction sets, recall masks and abstention, from labelled frames."""
