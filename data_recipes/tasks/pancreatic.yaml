description: pancreatic cancer
cancer: true
codes:
  - ICD9CM/157
  - ICD10CM/C25
  - SNOMED/363418001 # malignant tumour of pancreas
  - SNOMED/372003004 # primary malignant neoplasm of pancreas
  - SNOMED/372142002 # carcinoma of pancreas
  - SNOMED/700423003 # adenocarcinoma of pancreas
except:
  - SNOMED/94459006 # metastasis to pancreas
