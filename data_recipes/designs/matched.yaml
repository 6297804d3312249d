# CATCH-FM's case-control design, with the same eligibility for cases and controls and no matching on the future.
sampling: matched
