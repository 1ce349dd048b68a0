"""The functions that take a whole model and compile, check, differentiate or tune it."""
