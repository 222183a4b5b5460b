"""One module for each annotation format, with a function `read(path, options) -> Labels`."""
