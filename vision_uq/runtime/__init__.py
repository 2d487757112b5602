"""Devices, processes, progress, files, errors and limits."""
