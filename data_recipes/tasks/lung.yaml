description: lung cancer
cancer: true
codes:
  - ICD9CM/162
  - ICD9CM/209.21 # malignant carcinoid of the bronchus and lung
  - ICD10CM/C33
  - ICD10CM/C34
  - ICD10CM/C7A.090
  - SNOMED/363358000 # malignant tumour of lung
  - SNOMED/93880001 # primary malignant neoplasm of lung
  - SNOMED/254637007 # non-small cell lung cancer
  - SNOMED/254632001 # small cell carcinoma of lung
  - SNOMED/254626006 # adenocarcinoma of lung
  - SNOMED/254634000 # squamous cell carcinoma of lung
  - SNOMED/424132000 # non-small cell carcinoma of lung, stage 1
  - SNOMED/67811000119102 # small cell carcinoma of lung, stage 1
exact:
  # Primary malignant neoplasm of respiratory tract. OMOP has mapped 162.9 to it, but the larynx lies under it too.
  - SNOMED/93986008
  - OMOP/4311499
except:
  - SNOMED/94391008 # metastasis to lung
