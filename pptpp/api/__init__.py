"""What users call: one file a verb. Input is checked here, once."""
