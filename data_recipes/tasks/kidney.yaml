description: kidney cancer
cancer: true
codes:
  - ICD9CM/189.0
  - ICD9CM/209.24 # malignant carcinoid of the kidney
  - ICD10CM/C64
  - ICD10CM/C7A.093
  - SNOMED/363518003 # malignant tumour of kidney
  - SNOMED/93849006 # primary malignant neoplasm of kidney
  - SNOMED/702391001 # renal cell carcinoma
except:
  - SNOMED/128462008 # metastatic malignant neoplasm
history:
  - ICD9CM/V10.52
  - ICD10CM/Z85.52
