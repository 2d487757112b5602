"""The commands, as plain functions over typed settings."""
