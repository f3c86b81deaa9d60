"""What users write becomes the engine's `Grammar`."""
