"""The parts of `predict` and `rank` that both tasks share: reading the files, the journal, and the drift column."""
