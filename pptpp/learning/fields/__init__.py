"""A log's fields as a model sees them (`values`), and what it keeps of them (`summaries`)."""
