# The cohort of LUMIC (doi 10.1136/bmjhci-2025-101989). It gives part of the label away: the input runs up to the
# diagnosis, work-up included, and controls are indexed at their last record.
sampling: last_record
history_months: 36
case_control_gap_months: 0
prior_cancer: true
controls_never: malignancy
enrolment_months: 36
visit_each_year: true
