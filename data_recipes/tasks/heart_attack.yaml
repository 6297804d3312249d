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
except:
  - SNOMED/1755008 # old myocardial infarction
