# Written as a task's codes are.
malignancy:
  codes:
    - ICD9CM/140-208
    - ICD9CM/209.0-209.3
    - ICD9CM/209.7
    - ICD9CM/273.3 # Waldenström's macroglobulinaemia, which is C88.0
    - ICD9CM/V10
    - ICD10CM/C00-C97
    - ICD10CM/Z85
    - Cancer Modifier/* # where OMOP files metastases, stages and grades
    - SNOMED/363346000 # malignant neoplastic disease
    - SNOMED/266987004 # history of malignant neoplasm
    - SNOMED/363406005 # malignant tumour of colon
    - SNOMED/93761005 # primary malignant neoplasm of colon
    - SNOMED/109838007 # overlapping malignant neoplasm of colon
    - SNOMED/94260004 # metastasis to colon
    - SNOMED/254837009 # malignant neoplasm of breast
    - SNOMED/399068003 # malignant tumour of prostate
    - SNOMED/314994000 # metastasis from malignant tumour of prostate
    - SNOMED/91861009 # acute myeloid leukaemia
    - SNOMED/94391008 # metastasis to lung
    - SNOMED/94381002 # metastasis to liver
    - SNOMED/94459006 # metastasis to pancreas
  except:
    - ICD9CM/173
    - ICD9CM/V10.83 # history of skin cancer other than melanoma
    - ICD10CM/C44
    - ICD10CM/Z85.828
    - SNOMED/254701007 # basal cell carcinoma of skin
    - SNOMED/254651007 # squamous cell carcinoma of skin
neoplasm:
  codes:
    - ICD9CM/140-239
    - ICD10CM/C00-C97
    - ICD10CM/D00-D49
    - SNOMED/55342001 # neoplastic disease
    - SNOMED/126906006 # neoplasm of prostate
    - SNOMED/92691004 # carcinoma in situ of prostate
