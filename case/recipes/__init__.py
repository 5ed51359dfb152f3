"""One file for each value of --recipe. docs/extending.md says what it holds."""
