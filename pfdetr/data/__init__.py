"""Readers, one a format, into the forms of `samples` and `raster`. Nothing here writes to what it reads."""
