"""All that turns a file, a frame or lists into a log."""
