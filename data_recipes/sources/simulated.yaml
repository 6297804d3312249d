# Made by catchfm/sources/simulator, so there are no tables to describe.
description: Seeded, NHIRD-like histories; data.patients sets their number
