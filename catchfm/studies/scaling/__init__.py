"""IsoFLOP sweeps, and the scaling laws that they give."""
