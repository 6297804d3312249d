description: oesophageal cancer
cancer: true
codes:
  - ICD9CM/150
  - ICD10CM/C15
  - SNOMED/363402007 # malignant tumour of oesophagus
  - SNOMED/371984007 # primary malignant neoplasm of oesophagus
  - SNOMED/276803003 # adenocarcinoma of oesophagus
  - SNOMED/276804009 # squamous cell carcinoma of oesophagus
except:
  - SNOMED/128462008 # metastatic malignant neoplasm
history:
  - ICD9CM/V10.03
  - ICD10CM/Z85.01
