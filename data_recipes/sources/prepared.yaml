# Opened by catchfm/sources/prepared.py, so there are no tables to describe.
description: A folder that `catchfm prepare --export` wrote
