description: liver cancer
cancer: true
codes:
  - ICD9CM/155
  - ICD10CM/C22
  - SNOMED/93870000 # malignant neoplasm of liver
  - SNOMED/95214007 # primary malignant neoplasm of liver
  - SNOMED/109841003 # liver cell carcinoma
  - SNOMED/109842005 # intrahepatic bile duct carcinoma
except:
  - SNOMED/94381002 # metastasis to liver
