description: The hosp tables of MIMIC-IV
shifted_dates: true

tables:
  patients:
    files: (^|/)patients[./]
    required: true
    text: [subject_id, gender, anchor_age, anchor_year]
    dates: [dod]
    subject_id: subject_id
    sex: gender
    birth: make_date(try_cast(anchor_year AS INT) - try_cast(anchor_age AS INT), 1, 1)
    death: dod

  admissions:
    files: (^|/)admissions[./]
    text: [subject_id, hadm_id]
    dates: [dischtime]
    key: [hadm_id]
    subject_id: subject_id
    time: dischtime

  # Diagnoses and procedures are coded for the bill, so both are dated at discharge.
  diagnoses_icd:
    files: (^|/)diagnoses_icd[./]
    text: [hadm_id, icd_version]
    ids: [icd_version]
    key: [hadm_id]
    parent: admissions
    codes:
      - {columns: [icd_code], code: "'DIAGNOSIS//ICD//' || icd_version || '//' || $value"}

  procedures_icd:
    files: (^|/)procedures_icd[./]
    text: [hadm_id, icd_version]
    ids: [icd_version]
    key: [hadm_id]
    parent: admissions
    codes:
      - {columns: [icd_code], code: "'PROCEDURE//ICD//' || icd_version || '//' || $value"}

  prescriptions:
    files: (^|/)prescriptions[./]
    text: [subject_id, drug, ndc]
    ids: [ndc]
    dates: [starttime]
    subject_id: subject_id
    time: starttime
    codes:
      - code: coalesce('NDC/' || lpad(nullif(ndc, '0'), 11, '0'), 'MEDICATION//' || drug)

  d_icd_diagnoses:
    files: (^|/)d_icd_diagnoses[./]
    text: [icd_code, icd_version, long_title]

  d_icd_procedures:
    files: (^|/)d_icd_procedures[./]
    text: [icd_code, icd_version, long_title]

dictionary:
  - SELECT 'DIAGNOSIS//ICD//' || icd_version || '//' || icd_code AS code, long_title AS description FROM d_icd_diagnoses
  - SELECT 'PROCEDURE//ICD//' || icd_version || '//' || icd_code AS code, long_title AS description FROM d_icd_procedures
  - SELECT 'NDC/' || lpad(ndc, 11, '0') AS code, min(drug) AS description FROM prescriptions GROUP BY ALL
