"""Image encoders as chains of named blocks, with dropout after any of them."""
