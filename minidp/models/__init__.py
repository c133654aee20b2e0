"""The model families. `network.py` says what a family provides; `config.model` lists them.

Configs are checked before torch is imported, so no `__init__` here imports anything.
"""
