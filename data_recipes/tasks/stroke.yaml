description: ischaemic stroke
cancer: false
codes:
  - ICD9CM/433.01
  - ICD9CM/433.11
  - ICD9CM/433.21
  - ICD9CM/433.31
  - ICD9CM/433.81
  - ICD9CM/433.91
  - ICD9CM/434 # also as three or four digits, before the fifth was added or where it is cut off
  - ICD9CM/436 # stroke of unstated kind
  - ICD10CM/I63
  - ICD10CM/I64 # WHO's stroke of unstated kind
  - SNOMED/432504007 # cerebral infarction
  - SNOMED/422504002 # ischaemic stroke
  - SNOMED/230690007 # cerebrovascular accident, of unstated kind
except:
  # Occlusion with no infarction.
  - ICD9CM/434.00
  - ICD9CM/434.10
  - ICD9CM/434.90
  - SNOMED/1386000 # intracranial haemorrhage
  - SNOMED/274100004 # cerebral haemorrhage
history:
  - ICD9CM/438 # late effects of cerebrovascular disease
  - ICD10CM/I69.3 # sequelae of cerebral infarction
  - ICD10CM/I69.4 # WHO's sequelae of a stroke of unstated kind
