description: prostate cancer
cancer: true
sex: male
codes:
  - ICD9CM/185
  - ICD10CM/C61
  - SNOMED/399068003 # malignant tumour of prostate
  - SNOMED/93974005 # primary malignant neoplasm of prostate
  - SNOMED/254900004 # carcinoma of prostate
  - SNOMED/399490008 # adenocarcinoma of prostate
except:
  - SNOMED/128462008 # metastatic malignant neoplasm
history:
  - ICD9CM/V10.46
  - ICD10CM/Z85.46
  - SNOMED/428262008 # history of malignant neoplasm of prostate
  - SNOMED/314994000 # metastasis from malignant tumour of prostate
