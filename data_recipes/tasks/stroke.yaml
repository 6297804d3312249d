description: ischaemic stroke
cancer: false
codes:
  - ICD9CM/433.01
  - ICD9CM/433.11
  - ICD9CM/433.21
  - ICD9CM/433.31
  - ICD9CM/433.81
  - ICD9CM/433.91
  - ICD9CM/434.01
  - ICD9CM/434.11
  - ICD9CM/434.91
  - ICD10CM/I63
  - SNOMED/432504007 # cerebral infarction
  - SNOMED/422504002 # ischaemic stroke
  - SNOMED/230690007 # cerebrovascular accident, of unstated kind
except:
  - SNOMED/1386000 # intracranial haemorrhage
  - SNOMED/274100004 # cerebral haemorrhage
