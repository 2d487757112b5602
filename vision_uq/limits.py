"""The largest inputs that are taken. Past them comes a refusal, before the memory is asked for."""

# Of one photo or mask.
MOST_PIXELS = 150_000_000
# So that a label fits in a byte beside void.
MOST_CLASSES = 255
MOST_SAMPLES = 100_000
# Classes times pixels in one segmentation. Each takes four bytes, raw and again calibrated.
MOST_PROBABILITIES = 4_000_000_000
