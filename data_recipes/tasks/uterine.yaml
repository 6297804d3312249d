description: uterine cancer
cancer: true
sex: female
codes:
  - ICD9CM/179
  - ICD9CM/182
  - ICD10CM/C54
  - ICD10CM/C55
  - SNOMED/371972005 # malignant neoplasm of body of uterus
  - SNOMED/188192002 # malignant neoplasm of endometrium
  - SNOMED/254878006 # endometrial carcinoma
exact:
  - SNOMED/371973000 # malignant neoplasm of uterus, under which the cervix lies too
except:
  - SNOMED/128462008 # metastatic malignant neoplasm
history:
  - ICD9CM/V10.42
  - ICD10CM/Z85.42
