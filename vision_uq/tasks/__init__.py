"""Where the two tasks meet: which one a file, a data set or a config is for."""
