"""What a fitted model can say about itself."""
