"""The equivariant family. docs/equivariant.md has its equations on one page."""
