"""This package writes to and reads from the log stores. `registry` lists them."""
