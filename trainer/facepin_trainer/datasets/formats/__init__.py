"""One reader for each annotation format: read(path, options) -> Labels."""
