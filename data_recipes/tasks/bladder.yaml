description: bladder cancer
cancer: true
codes:
  - ICD9CM/188
  - ICD10CM/C67
  - SNOMED/399326009 # malignant tumour of urinary bladder
  - SNOMED/93689003 # primary malignant neoplasm of bladder
  - SNOMED/255109008 # transitional cell carcinoma of bladder
except:
  - SNOMED/128462008 # metastatic malignant neoplasm
history:
  - ICD9CM/V10.51
  - ICD10CM/Z85.51
