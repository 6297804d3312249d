# Read by catchfm/sources/meds.py, so there are no tables to describe.
description: A MEDS 0.3.3 or 0.4 dataset
