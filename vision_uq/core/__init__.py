"""What every model is, whatever its task."""
