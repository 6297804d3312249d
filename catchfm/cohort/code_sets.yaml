# Written as a task's codes are. The task any_cancer says what a malignancy is.
neoplasm:
  codes:
    - ICD9CM/140-239
    - ICD10CM/C00-C97
    - ICD10CM/D00-D49
    - SNOMED/55342001 # neoplastic disease
    - SNOMED/126906006 # neoplasm of prostate
    - SNOMED/92691004 # carcinoma in situ of prostate
# Diseases of one sex's organs.
female:
  codes: [ICD9CM/174, ICD9CM/179-184, ICD9CM/218-221, ICD9CM/233.1-233.3, ICD9CM/236.0-236.3, ICD9CM/256, ICD9CM/614-679,
    ICD10CM/C51-C58, ICD10CM/D06, ICD10CM/D07.0-D07.3, ICD10CM/D25-D28, ICD10CM/D39, ICD10CM/E28, ICD10CM/N70-N98,
    ICD10CM/O00-O9A]
male:
  codes: [ICD9CM/175, ICD9CM/185-187, ICD9CM/222, ICD9CM/233.4-233.6, ICD9CM/236.4-236.6, ICD9CM/257, ICD9CM/600-608,
    ICD10CM/C60-C63, ICD10CM/D07.4-D07.6, ICD10CM/D29, ICD10CM/D40, ICD10CM/E29, ICD10CM/N40-N53]
