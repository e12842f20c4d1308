"""Pure functions that put answers into words, which every command, line and page only renders."""
