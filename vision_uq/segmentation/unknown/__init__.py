"""Objects that a segmenter was never taught, and photos that are unlike its training data."""
