"""From each question's scores to the files, the report and the terminal."""
