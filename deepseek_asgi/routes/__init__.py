"""What each of our paths does."""
