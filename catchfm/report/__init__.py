"""Charts, templates and wording, for every page."""
