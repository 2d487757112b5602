"""Camera relocalisation with a covariance for every pose."""
