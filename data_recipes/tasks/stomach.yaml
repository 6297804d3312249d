description: stomach cancer
cancer: true
codes:
  - ICD9CM/151
  - ICD9CM/209.23 # malignant carcinoid of the stomach
  - ICD10CM/C16
  - ICD10CM/C7A.092
  - SNOMED/363349007 # malignant tumour of stomach
  - SNOMED/372014001 # primary malignant neoplasm of stomach
  - SNOMED/408647009 # adenocarcinoma of stomach
except:
  - SNOMED/128462008 # metastatic malignant neoplasm
history:
  - ICD9CM/V10.04
  - ICD10CM/Z85.02
