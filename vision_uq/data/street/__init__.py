"""A small street that the project renders itself, with exact masks and poses. The world's z axis points up."""
