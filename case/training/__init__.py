"""Fine-tuning on the four-way mixture."""
