"""Model state as arrays and JSON, and the file that stores it. docs/export.md defines the format."""
