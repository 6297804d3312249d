# Its codes and its history are also what makes an earlier cancer for every other task. The SNOMED concepts of
# the other shipped cancers are added to both, as nothing else marks them as malignant without vocabulary tables.
description: any cancer
cancer: true
codes:
  - ICD9CM/140-208
  - ICD9CM/209.0-209.3
  - ICD9CM/273.3 # Waldenström's macroglobulinaemia, which is C88.0
  - ICD10CM/C00-C97
  - SNOMED/363346000 # malignant neoplastic disease
  - SNOMED/91861009 # acute myeloid leukaemia
except:
  # Skin cancer other than melanoma.
  - ICD9CM/173
  - ICD9CM/V10.83
  - ICD10CM/C44
  - ICD10CM/Z85.828
  - SNOMED/254701007 # basal cell carcinoma of skin
  - SNOMED/254651007 # squamous cell carcinoma of skin
history:
  - ICD9CM/V10
  - ICD10CM/Z85
  - SNOMED/266987004 # history of malignant neoplasm
  # A metastasis shows that there is a cancer, but not that it is new.
  - ICD9CM/196-198
  - ICD9CM/209.7
  - ICD10CM/C77-C79
  - ICD10CM/C7B
  - Cancer Modifier/* # where OMOP files metastases, stages and grades
  - SNOMED/128462008 # metastatic malignant neoplasm
  - SNOMED/94260004 # metastasis to colon
  - SNOMED/94391008 # metastasis to lung
  - SNOMED/94381002 # metastasis to liver
  - SNOMED/94459006 # metastasis to pancreas
