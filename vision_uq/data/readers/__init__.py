"""One module a format. Each offers `recognises(root)` and `read(root)`, which gives the frames of every split."""
