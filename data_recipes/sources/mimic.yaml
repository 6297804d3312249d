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

  # A result is known when it is stored, which may be days after the sample was taken.
  labevents:
    files: (^|/)labevents[./]
    for_values: true
    text: [subject_id, itemid, value, valuenum, valueuom]
    ids: [itemid]
    dates: [charttime, storetime]
    optional: [storetime, value, valueuom]
    subject_id: subject_id
    time: greatest(charttime, storetime)
    numeric_value: if(valuenum IS NULL OR regexp_matches(value, '^[<>]=? ?[\d.]+$'), value, valuenum)
    unit: valueuom
    codes: [{code: "'LAB/' || itemid"}]

  # Names such as "Weight (Lbs)" hold their unit, and a blood pressure is written as 120/80.
  omr:
    files: (^|/)omr[./]
    for_values: true
    text: [subject_id, result_name, result_value]
    dates: [chartdate]
    subject_id: subject_id
    time: chartdate
    unit: if($is_pressure, 'mmHg', regexp_extract(result_name, '\((.*)\)', 1))
    codes:
      - code: if($is_pressure, NULL, 'OMR/' || regexp_replace(result_name, ' *\(.*', ''))
        numeric_value: result_value
        modality: order
      - code: if($is_pressure, 'OMR/Systolic ' || result_name, NULL)
        numeric_value: split_part(result_value, '/', 1)
        modality: order
      - code: if($is_pressure, 'OMR/Diastolic ' || result_name, NULL)
        numeric_value: split_part(result_value, '/', 2)
        modality: order

  d_labitems:
    files: (^|/)d_labitems[./]
    text: [itemid, label, fluid]
    ids: [itemid]
    optional: [fluid]

  d_icd_diagnoses:
    files: (^|/)d_icd_diagnoses[./]
    text: [icd_code, icd_version, long_title]

  d_icd_procedures:
    files: (^|/)d_icd_procedures[./]
    text: [icd_code, icd_version, long_title]

define:
  is_pressure: starts_with(result_name, 'Blood Pressure')

dictionary:
  - SELECT 'LAB/' || itemid AS code, concat_ws(', ', label, fluid) AS description FROM d_labitems
  - SELECT 'DIAGNOSIS//ICD//' || icd_version || '//' || icd_code AS code, long_title AS description FROM d_icd_diagnoses
  - SELECT 'PROCEDURE//ICD//' || icd_version || '//' || icd_code AS code, long_title AS description FROM d_icd_procedures
  - SELECT 'NDC/' || lpad(ndc, 11, '0') AS code, min(drug) AS description FROM prescriptions GROUP BY ALL
