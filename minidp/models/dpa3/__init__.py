"""The DPA3 family. docs/model.md has its equations on one page."""
