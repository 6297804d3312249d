# The cohort of CATCH-FM (arXiv 2506.00209, section 3.2). It gives part of the label away: cases may have had
# another cancer, while controls never have a neoplasm code.
sampling: matched
pretrain_fraction: 0.8
split_fractions: [0.8, 0.1, 0.1]
history_months: 60
min_age: 0
case_control_min_history_months: 0
prior_cancer: true
controls_never: neoplasm
controls_per_case: 25
reuse_controls: false
match_age_years: 0
match_visit_days: 0
# The paper gives no tolerance for its two lengths of history.
match_history_months: 12
match_lifetime_months: 12
# Among fewer than the paper's millions, many cases share their day of diagnosis with no one like them.
widen: 3
