"""The model file: its format, loading it, and the migrations from earlier versions."""
