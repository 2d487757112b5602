"""Making a map from photos without poses, and growing one."""
