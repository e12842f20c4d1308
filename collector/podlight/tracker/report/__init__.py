"""What a period cost."""
