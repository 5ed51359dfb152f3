"""Two ways to run one model: `flat` is plain transformers, and `tree` gives the same results sooner."""
