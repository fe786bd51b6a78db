"""What is installed and what is on. Nothing here imports the SDK, so listing stays fast."""
