description: The EHRSHOT_ASSETS folder, with OMOP's CONCEPT table anywhere in it for descriptions, if you have one
shifted_dates: true

tables:
  concept:
    files: (^|/)concept\.[^/]*$
    unquoted_tabs: true
    text: [concept_name, vocabulary_id, concept_code]

  splits:
    files: (^|/)person_id_map\.[^/]*$
    required: true
    text: [omop_person_id, split]
    subject_id: omop_person_id
    split: split

  ehrshot:
    files: (^|/)ehrshot\.(csv|parquet)[^/]*$
    required: true
    text: [patient_id, code, omop_table, value, unit]
    optional: [value, unit]
    dates: [start]
    subject_id: patient_id
    time: start
    birth: if($birth, "start", NULL)
    sex: if($sex, code[8:], NULL)
    death: if(lower(omop_table) = 'death', "start", NULL)
    numeric_value: value
    unit: unit
    # These carry the date of birth, and would make it a visit.
    drop: {giving race or ethnicity: "regexp_matches(code, '^(Race|Ethnicity)/')"}
    # SNOMED spans every modality, so the table of origin tells a code's.
    codes:
      - {modality: diagnosis, code: "if($kind = 'condition', code, NULL)"}
      - {modality: procedure, code: "if($kind = 'procedure', code, NULL)"}
      - {modality: medication, code: "if($kind = 'drug', code, NULL)"}
      - {modality: order, code: "if($kind = 'measurement', code, NULL)"}
      - {code: "if($kind NOT IN ('condition', 'procedure', 'drug', 'measurement', 'person', 'death'), code, NULL)"}

define:
  birth: code = 'SNOMED/3950001'
  sex: starts_with(code, 'Gender/')
  kind: |
    if(code = 'SNOMED/3950001' OR starts_with(code, 'Gender/'), 'person',
      split_part(lower(coalesce(omop_table, '')), '_', 1))

dictionary:
  - SELECT vocabulary_id || '/' || concept_code AS code, concept_name AS description FROM concept
