"""DeePMD-kit's inputs and checkpoints. Its names stay in this folder."""
