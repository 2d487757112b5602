"""From the evidence for a pose to a calibrated covariance, radii and a probability."""
