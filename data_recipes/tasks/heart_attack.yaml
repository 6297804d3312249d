description: heart attack
cancer: false
codes:
  - ICD9CM/410
  - ICD10CM/I21
  - ICD10CM/I22
  - SNOMED/22298006 # myocardial infarction
  - SNOMED/57054005 # acute myocardial infarction
  - SNOMED/401303003 # acute ST elevation myocardial infarction
  - SNOMED/401314000 # acute non-ST elevation myocardial infarction
history:
  # 410.x2 is later care for an infarction.
  - ICD9CM/410.02
  - ICD9CM/410.12
  - ICD9CM/410.22
  - ICD9CM/410.32
  - ICD9CM/410.42
  - ICD9CM/410.52
  - ICD9CM/410.62
  - ICD9CM/410.72
  - ICD9CM/410.82
  - ICD9CM/410.92
  - ICD9CM/412 # old myocardial infarction
  - ICD10CM/I25.2
  - SNOMED/1755008
  - SNOMED/399211009 # history of myocardial infarction
