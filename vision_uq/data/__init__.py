"""Data sets: frames, readers, preprocessing, augmentation and the rendered street."""
