"""One file for each intervention: its requests and its scores. docs/extending.md says what it holds."""
