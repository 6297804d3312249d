"""Events to labelled samples."""
