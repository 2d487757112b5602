"""Every setting of the commands. Each task's `settings.py` adds those of its models, loss and calibration.

The Hydra configs fill these in, so a mistyped key is an error. None of them imports torch, so that error comes at once.
"""
