description: breast cancer
cancer: true
sex: female
codes:
  - ICD9CM/174
  - ICD9CM/175 # in men, who count with cohort.sex=any
  - ICD10CM/C50
  - SNOMED/254837009 # malignant neoplasm of breast
  - SNOMED/372137005 # primary malignant neoplasm of breast
  - SNOMED/372064008 # malignant neoplasm of female breast
  - SNOMED/254838004 # carcinoma of breast
  - SNOMED/408643008 # infiltrating duct carcinoma of breast
except:
  - SNOMED/128462008 # metastatic malignant neoplasm
history:
  - ICD9CM/V10.3
  - ICD10CM/Z85.3
  - SNOMED/429087003 # history of malignant neoplasm of breast
