"""One module a format. Each offers `recognises(root)`, and `read(reading)` for the frames of every split."""
