description: The OMOP CDM as CSV or Parquet, with or without its vocabulary tables
sexes: {8507: M, 8532: F}

tables:
  concept:
    files: (^|/)concept([./]|[-_]?\d)
    unquoted_tabs: true  # as Athena ships it
    text: [concept_id, concept_name, domain_id, vocabulary_id, concept_code]
    key: [concept_id]
    drop: {no concept: concept_id = '0'}

  concept_relationship:
    files: (^|/)concept_relationship([./]|[-_]?\d)
    text: [concept_id_1, concept_id_2, relationship_id, invalid_reason]
    optional: [invalid_reason]

  concept_ancestor:
    files: (^|/)concept_ancestor([./]|[-_]?\d)
    text: [ancestor_concept_id, descendant_concept_id]

  person:
    files: (^|/)person([./]|[-_]?\d)
    required: true
    text: [person_id, gender_concept_id, gender_source_value, year_of_birth, month_of_birth, day_of_birth]
    optional: [gender_source_value, month_of_birth, day_of_birth]
    subject_id: person_id
    sex: coalesce(nullif(gender_concept_id, '0'), regexp_extract(gender_source_value, '^\D*'))
    birth: |
      try_cast(format('{}-{}-{}', nullif(try_cast(year_of_birth AS INT), 0),
        greatest(try_cast(month_of_birth AS INT), 1), greatest(try_cast(day_of_birth AS INT), 1)) AS DATE)

  death:
    files: (^|/)death([./]|[-_]?\d)
    text: [person_id]
    dates: [death_date]
    subject_id: person_id
    death: death_date

  observation_period:
    files: (^|/)observation_period([./]|[-_]?\d)
    text: [person_id]
    dates: [observation_period_start_date, observation_period_end_date]
    subject_id: person_id
    covered_from: observation_period_start_date
    covered_to: observation_period_end_date

  visit_occurrence:
    files: (^|/)visit_occurrence([./]|[-_]?\d)
    text: [visit_occurrence_id, person_id]
    dates: [visit_start_date, visit_end_date, visit_end_datetime]
    optional: [visit_end_datetime]
    key: [visit_occurrence_id]
    subject_id: person_id
    time: if(visit_end_datetime::DATE = visit_end_date, visit_end_datetime, visit_end_date)
    drop: {lasting over a year: visit_end_date > visit_start_date + INTERVAL 1 YEAR}

  # The five tables of records differ in little but their column names, so aliases give them the same ones.
  condition_occurrence: &records
    files: (^|/)condition_occurrence([./]|[-_]?\d)
    required: true
    text: [person_id, standard_id, source_id, source_value, visit_occurrence_id]
    dates: [start_date, start_datetime]
    optional: [source_id, source_value, visit_occurrence_id, start_datetime]
    aliases:
      {standard_id: [condition_concept_id], source_id: [condition_source_concept_id],
       source_value: [condition_source_value], start_date: [condition_start_date],
       start_datetime: [condition_start_datetime]}
    lookups:
      standard: {table: concept, by: [standard_id]}
      source: {table: concept, by: [source_id]}
      visit: {table: visit_occurrence, by: [visit_occurrence_id]}
    subject_id: person_id
    # A stay's conditions usually carry the day of admission, but were coded at discharge.
    time: greatest($start, visit._time)
    codes:
      - modality: diagnosis
        code: |
          CASE
            WHEN source.vocabulary_id IN ('ICD9CM', 'ICD10CM', 'ICD10')
              THEN source.vocabulary_id || '/' || source.concept_code
            WHEN regexp_matches(source_value, '(?i)^ICD[-\w]*[:/]') THEN source_value
            WHEN coalesce(source.vocabulary_id LIKE 'ICD%', true)
              AND regexp_full_match(source_value, '(?i)\d{3}\.?\d{0,2}|E\d{3}\.\d|[A-Z]\d[\dA-Z]\.?[\dA-Z]{0,4}')
              THEN 'ICD/' || source_value
            ELSE $concept
          END

  procedure_occurrence:
    <<: *records
    files: (^|/)procedure_occurrence([./]|[-_]?\d)
    required: false
    aliases:
      {standard_id: [procedure_concept_id], source_id: [procedure_source_concept_id],
       source_value: [procedure_source_value], start_date: [procedure_date], start_datetime: [procedure_datetime]}
    codes:
      - modality: procedure
        code: |
          CASE
            WHEN source.vocabulary_id LIKE 'ICD%' THEN source.vocabulary_id || '/' || source.concept_code
            WHEN coalesce(standard.concept_id, source.concept_id) IS NOT NULL THEN $concept
            WHEN regexp_full_match(source_value, '\d\d\.?\d\d?') THEN 'ICD9Proc/' || source_value
            WHEN regexp_full_match(source_value, '\d{4}[\dFT]') THEN 'CPT4/' || source_value
            WHEN regexp_full_match(source_value, '[\dA-HJ-NP-Z]{7}') AND regexp_matches(source_value, '^0|\D')
              THEN 'ICD10PCS/' || source_value
            ELSE $concept
          END

  # OMOP files a personal history of cancer (V10, Z85) here.
  observation:
    <<: *records
    files: (^|/)observation([./]|[-_]?\d)
    required: false
    aliases:
      {standard_id: [observation_concept_id], source_id: [observation_source_concept_id],
       source_value: [observation_source_value], start_date: [observation_date], start_datetime: [observation_datetime]}
    drop:
      copying a condition: standard_id = '0' AND source.vocabulary_id = 'SNOMED' AND source.domain_id = 'Condition'
    codes:
      - code: |
          CASE
            WHEN source.vocabulary_id LIKE 'ICD%' THEN source.vocabulary_id || '/' || source.concept_code
            WHEN source.concept_id IS NULL AND regexp_full_match(source_value, '(?i)[VZ]\d\d\.?\d{0,3}')
              THEN 'ICD/' || source_value
            ELSE $concept
          END

  # Drugs and measurements are recorded as they happen.
  drug_exposure:
    <<: *records
    files: (^|/)drug_exposure([./]|[-_]?\d)
    required: false
    aliases:
      {standard_id: [drug_concept_id], source_id: [drug_source_concept_id], source_value: [drug_source_value],
       start_date: [drug_exposure_start_date], start_datetime: [drug_exposure_start_datetime]}
    time: $start
    drop:
      copying a condition: standard_id = '0' AND source.domain_id IN ('Condition', 'Observation')
    codes: [{code: $concept, modality: medication}]

  measurement:
    <<: *records
    files: (^|/)measurement([./]|[-_]?\d)
    required: false
    aliases:
      {standard_id: [measurement_concept_id], source_id: [measurement_source_concept_id],
       source_value: [measurement_source_value], start_date: [measurement_date], start_datetime: [measurement_datetime]}
    time: $start
    codes: [{code: $concept, modality: order}]

define:
  start: if(start_datetime::DATE = start_date, start_datetime, start_date)
  concept: |
    coalesce(standard.vocabulary_id || '/' || standard.concept_code, source.vocabulary_id || '/' || source.concept_code,
      'OMOP/' || nullif(standard_id, '0'), 'LOCAL/' || source_value)

dictionary:
  - SELECT vocabulary_id || '/' || concept_code AS code, concept_name AS description FROM concept
  - |
    WITH named AS NOT MATERIALIZED (SELECT concept_id, vocabulary_id || '/' || concept_code AS code FROM concept),
    seen AS (SELECT * FROM named SEMI JOIN used USING (code)),
    equivalents AS (
      SELECT code, concept_id FROM seen
      UNION
      SELECT code, concept_id_2 FROM seen JOIN concept_relationship ON concept_id = concept_id_1
      WHERE relationship_id = 'Maps to' AND invalid_reason IS NULL
    ),
    above AS (
      SELECT code, concept_id FROM equivalents
      UNION
      SELECT code, ancestor_concept_id FROM equivalents JOIN concept_ancestor ON concept_id = descendant_concept_id
    )
    SELECT above.code, list(named.code) AS parent_codes FROM above JOIN named USING (concept_id) GROUP BY ALL
