"""The nequip family, which the pretrained models belong to. docs/nequip.md has its equations."""
