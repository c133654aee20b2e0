"""The families. Configs are checked before torch is imported, so no `__init__` here imports it."""
