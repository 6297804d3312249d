description: colorectal cancer
cancer: true
codes:
  - ICD9CM/153
  - ICD9CM/154.0
  - ICD9CM/154.1
  - ICD9CM/209.1 # malignant carcinoid of the large intestine and rectum
  - ICD10CM/C18-C20
  - ICD10CM/C7A.02
  - SNOMED/363406005 # malignant tumour of colon
  - SNOMED/93761005 # primary malignant neoplasm of colon
  - SNOMED/109838007 # overlapping malignant neoplasm of colon
  - SNOMED/363410008 # malignant tumour of sigmoid colon
  - SNOMED/363414004 # malignant tumour of rectosigmoid junction
  - SNOMED/363351006 # malignant tumour of rectum
  - SNOMED/93984006 # primary malignant neoplasm of rectum
  - SNOMED/254582000 # adenocarcinoma of rectum
  - SNOMED/408645001 # adenocarcinoma of large intestine
except:
  - SNOMED/128462008 # metastatic malignant neoplasm
  - SNOMED/94260004 # metastasis to colon
history:
  - ICD9CM/V10.05
  - ICD9CM/V10.06
  - ICD10CM/Z85.03
  - ICD10CM/Z85.04
  - SNOMED/429699009 # history of malignant neoplasm of colon
