"""`vision-uq demo`: three uses of the library's public calls, on data that the demo renders itself."""
