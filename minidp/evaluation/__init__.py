"""How far a potential is from its labels: the loss, the metrics and the report."""
