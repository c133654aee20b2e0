"""The readers that `entries.READERS` lists, and the extxyz writer."""
