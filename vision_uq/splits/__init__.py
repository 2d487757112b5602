"""Which frames train, validate, calibrate and test a model."""
