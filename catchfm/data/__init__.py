"""Shards, the cut at the prediction time, and views."""
