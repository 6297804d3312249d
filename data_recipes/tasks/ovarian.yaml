description: ovarian cancer
cancer: true
sex: female
codes:
  - ICD9CM/183.0
  - ICD10CM/C56
  - SNOMED/363443007 # malignant tumour of ovary
  - SNOMED/93934004 # primary malignant neoplasm of ovary
except:
  - SNOMED/128462008 # metastatic malignant neoplasm
history:
  - ICD9CM/V10.43
  - ICD10CM/Z85.43
  - SNOMED/429090009 # history of malignant neoplasm of ovary
