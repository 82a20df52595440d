"""Models with no physics."""
