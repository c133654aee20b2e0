"""What every other part builds on: structures, targets, units, errors, files and memory."""
