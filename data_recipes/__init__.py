"""Sources, tasks and designs, as YAML."""
