"""What every package shares in showing things: pictures, HTML and progress bars."""
