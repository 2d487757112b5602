"""Training, evaluation and the demo, as plain functions over typed settings."""
