"""From photos to named tensors, and from those to calibrated results. Everything that predicts goes this way."""
