"""Active learning: explore with the student, label with the teacher, and train."""
