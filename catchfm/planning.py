def require_fit(config, codes=1):
    pass
