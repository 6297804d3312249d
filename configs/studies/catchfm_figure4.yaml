title: "CATCH-FM, Figure 4: sensitivity as cases become rarer"
note: Each cancer's model is trained once, and tested with other numbers of controls.
set:
  data.source: nhird
  cohort.design: catchfm_paper
  config: fm_160m
  test: {cohort.reuse_controls: true}  # so that no case is lost for want of controls
vary:
  Controls:
    matched controls: {test: {cohort.controls: matched}}
    random controls: {test: {cohort.controls: random}}
  cohort.task: [pancreatic, liver, lung]
  Controls per case:
    10 per case: {test: {cohort.controls_per_case: 10}}
    25 per case: {test: {cohort.controls_per_case: 25}}
    100 per case: {test: {cohort.controls_per_case: 100}}
    250 per case: {test: {cohort.controls_per_case: 250}}
rows: design
metrics: [prevalence, sensitivity_at_specificity, sensitivity, specificity, ppv]
plot: [sensitivity_at_specificity]
against: prevalence
