description: The OMOP CDM 5.2 to 6.0 as CSV or Parquet, with or without its vocabulary tables
sexes: {8507: M, 8532: F}

# `orders` are the specification's, for files with no header. A number stands for that many columns which are not read.
tables:
  concept:
    files: (^|/)concept([./]|[-_]?\d)
    unquoted_tabs: true  # as Athena ships it
    text: [concept_id, concept_name, domain_id, vocabulary_id, concept_code]
    key: [concept_id]
    drop: {no concept: concept_id = '0'}
    orders: [concept_id concept_name domain_id vocabulary_id 2 concept_code 3]
    shapes: &shapes
      (concept|person|occurrence|provider|detail)_id: -?\d[\d.,eE+]*
      _date: .*\d{4}.*|\d\d?\W\w+\W\d\d.*
      stop_reason|status_source_value: .*\D.*

  concept_relationship:
    files: (^|/)concept_relationship([./]|[-_]?\d)
    text: [concept_id_1, concept_id_2, relationship_id, invalid_reason]
    ids: [concept_id_1, concept_id_2]
    optional: [invalid_reason]
    orders: [concept_id_1 concept_id_2 relationship_id 2 invalid_reason]
    shapes: *shapes

  concept_ancestor:
    files: (^|/)concept_ancestor([./]|[-_]?\d)
    text: [ancestor_concept_id, descendant_concept_id]
    ids: [ancestor_concept_id, descendant_concept_id]
    orders: [ancestor_concept_id descendant_concept_id 2]
    shapes: *shapes

  person:
    files: (^|/)person([./]|[-_]?\d)
    required: true
    text: [person_id, gender_concept_id, gender_source_value, year_of_birth, month_of_birth, day_of_birth]
    ids: [gender_concept_id, year_of_birth]
    dates: [death_datetime]  # 6.0 has no death table
    optional: [gender_source_value, month_of_birth, day_of_birth, death_datetime]
    subject_id: person_id
    sex: coalesce(nullif(gender_concept_id, '0'), regexp_extract(gender_source_value, '^\D*'))
    birth: |
      try_cast(format('{}-{}-{}', nullif(try_cast(year_of_birth AS INT), 0),
        greatest(try_cast(month_of_birth AS INT), 1), greatest(try_cast(day_of_birth AS INT), 1)) AS DATE)
    death: death_datetime
    orders:
      - person_id gender_concept_id year_of_birth month_of_birth day_of_birth 7 gender_source_value 5
      - person_id gender_concept_id year_of_birth month_of_birth day_of_birth 1 death_datetime 6 gender_source_value 5
    shapes: *shapes

  death:
    files: (^|/)death([./]|[-_]?\d)
    is_feed: false  # causes of death come from a registry, often years late
    text: [person_id, standard_id, source_id, source_value]
    dates: [death_date, death_datetime]
    optional: [standard_id, source_id, source_value, death_datetime]
    aliases:
      {standard_id: [cause_concept_id], source_id: [cause_source_concept_id], source_value: [cause_source_value],
       death_date: [death_datetime]}
    lookups:
      standard: {table: concept, by: [standard_id]}
      source: {table: concept, by: [source_id]}
    subject_id: person_id
    time: coalesce(death_date, death_datetime)
    death: $time
    codes: [{code: "coalesce($icd_source, $icd_value, $concept)", modality: diagnosis}]
    orders: [person_id death_date death_datetime 1 cause_concept_id cause_source_value cause_source_concept_id]
    shapes: *shapes

  observation_period:
    files: (^|/)observation_period([./]|[-_]?\d)
    text: [person_id, period_type_concept_id]
    ids: [period_type_concept_id]
    dates: [observation_period_start_date, observation_period_end_date]
    optional: [period_type_concept_id]
    subject_id: person_id
    # "Period covering healthcare encounters" and "Standard algorithm from EHR" say nothing of cover.
    drop: {inferred from encounters: "period_type_concept_id IN ('44814724', '32882') AND $inferred_cover IS NOT false"}
    covered_from: observation_period_start_date
    covered_to: observation_period_end_date
    orders:
      - 1 person_id observation_period_start_date observation_period_end_date period_type_concept_id
      - 1 person_id observation_period_start_date 1 observation_period_end_date 1 period_type_concept_id
    shapes: *shapes

  # From here on 6.0 requires the datetime, and lets the date be empty.
  visit_occurrence:
    files: (^|/)visit_occurrence([./]|[-_]?\d)
    text: [visit_occurrence_id, person_id]
    dates: [visit_start_date, visit_start_datetime, visit_end_date, visit_end_datetime]
    optional: [visit_start_datetime, visit_end_datetime]
    aliases: {visit_start_date: [visit_start_datetime], visit_end_date: [visit_end_datetime]}
    key: [visit_occurrence_id]
    subject_id: person_id
    time: if(visit_end_date IS NULL OR visit_end_datetime::DATE = visit_end_date, visit_end_datetime, visit_end_date)
    drop: {lasting over a year: "$time::DATE > coalesce(visit_start_date, visit_start_datetime) + INTERVAL 1 YEAR"}
    orders: [visit_occurrence_id person_id 1 visit_start_date visit_start_datetime visit_end_date visit_end_datetime 10]
    shapes: *shapes

  # The five tables of records differ in little but their column names, so aliases give them the same ones.
  condition_occurrence: &records
    files: (^|/)condition_occurrence([./]|[-_]?\d)
    required: true
    text: [person_id, standard_id, source_id, source_value, visit_occurrence_id, status_id, status_value, answer_id]
    ids: [status_id, answer_id]
    dates: [start_date, start_datetime]
    optional: [source_id, source_value, visit_occurrence_id, start_datetime, status_id, status_value, answer_id]
    aliases:
      {standard_id: [condition_concept_id], source_id: [condition_source_concept_id],
       source_value: [condition_source_value], start_date: [condition_start_date, condition_start_datetime],
       start_datetime: [condition_start_datetime], status_id: [condition_status_concept_id],
       status_value: [condition_status_source_value]}
    lookups: &lookups
      standard: {table: concept, by: [standard_id]}
      source: {table: concept, by: [source_id]}
      visit: {table: visit_occurrence, by: [visit_occurrence_id]}
    subject_id: person_id
    # A stay's conditions usually carry the day of admission, but were coded at discharge.
    time: greatest($start, visit._time)
    # Admission, referral, preoperative and preliminary diagnoses, and one that is yet to be made by a procedure.
    status: |
      CASE
        WHEN status_id IN ('32890', '32901', '32907', '4203942', '32904', '32905', '32910', '32900', '32899', '4033240',
          '32892') THEN 'suspected'
        WHEN $context IS NOT NULL AND coalesce($icd_source, $icd_value) IS NOT NULL THEN $context
        WHEN status_id IS DISTINCT FROM '32893' THEN status_value  -- unless it is confirmed
      END
    codes: [{code: "coalesce($icd_source, $icd_value, $concept)", modality: diagnosis}]
    orders:
      - 1 person_id condition_concept_id condition_start_date condition_start_datetime 4 provider_id visit_occurrence_id
        condition_source_value condition_source_concept_id status_value condition_status_concept_id  # 5.2
      - 1 person_id condition_concept_id condition_start_date condition_start_datetime 3 stop_reason provider_id
        visit_occurrence_id visit_detail_id condition_source_value condition_source_concept_id
        condition_status_source_value condition_status_concept_id  # 5.3
      - 1 person_id condition_concept_id condition_start_date condition_start_datetime 3 condition_status_concept_id
        stop_reason provider_id visit_occurrence_id visit_detail_id condition_source_value condition_source_concept_id
        condition_status_source_value  # 5.4 and 6.0
    shapes: *shapes

  procedure_occurrence:
    <<: *records
    files: (^|/)procedure_occurrence([./]|[-_]?\d)
    required: false
    aliases:
      {standard_id: [procedure_concept_id], source_id: [procedure_source_concept_id],
       source_value: [procedure_source_value], start_date: [procedure_date, procedure_datetime],
       start_datetime: [procedure_datetime]}
    status: null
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
    orders:
      - 1 person_id procedure_concept_id procedure_date procedure_datetime 4 visit_occurrence_id
        procedure_source_value procedure_source_concept_id 1  # 5.2
      - 1 person_id procedure_concept_id procedure_date procedure_datetime 4 visit_occurrence_id 1
        procedure_source_value procedure_source_concept_id 1  # 5.3 and 6.0
      - 1 person_id procedure_concept_id procedure_date procedure_datetime 6 visit_occurrence_id 1
        procedure_source_value procedure_source_concept_id 1  # 5.4

  # A history, a relative's disease or a suspicion is filed here. The disease is the source, or the value.
  observation:
    <<: *records
    files: (^|/)observation([./]|[-_]?\d)
    required: false
    text: &with_values
      [person_id, standard_id, source_id, source_value, visit_occurrence_id, answer_id, operator_concept_id,
       value_as_number, value_as_string, value_source_value, unit_concept_id, unit_source_value]
    ids: &ids_of_values [answer_id, operator_concept_id]
    optional: &optional_values
      [source_id, source_value, visit_occurrence_id, start_datetime, answer_id, operator_concept_id,
       value_as_number, value_as_string, value_source_value, unit_concept_id, unit_source_value]
    aliases:
      {standard_id: [observation_concept_id], source_id: [observation_source_concept_id],
       source_value: [observation_source_value], start_date: [observation_date, observation_datetime],
       start_datetime: [observation_datetime], answer_id: [value_as_concept_id]}
    lookups: &lookups_of_values
      <<: *lookups
      answer: {table: concept, by: [answer_id]}
      unit: {table: concept, by: [unit_concept_id]}
    drop:
      copying a condition: standard_id = '0' AND source.vocabulary_id = 'SNOMED' AND source.domain_id = 'Condition'
    status: CASE WHEN $context IS NOT NULL AND $disease IS NOT NULL THEN $context END
    numeric_value: $number
    unit: $unit
    text_value: CASE WHEN $open_context IS NULL THEN $answer END
    codes:
      - code: |
          CASE
            WHEN $context IS NOT NULL THEN coalesce($disease, $concept)
            -- The row says something else of this disease, such as that it was screened for.
            WHEN source.domain_id = 'Condition' AND standard.domain_id = 'Observation' AND NOT $is_status_code
              THEN $concept
            WHEN source.vocabulary_id LIKE 'ICD%' THEN source.vocabulary_id || '/' || source.concept_code
            WHEN source.concept_id IS NULL AND $is_status_code THEN 'ICD/' || source_value
            ELSE $concept
          END
    orders:
      - 1 person_id observation_concept_id observation_date observation_datetime 1 value_as_number value_as_string
        value_as_concept_id 1 unit_concept_id 1 visit_occurrence_id observation_source_value
        observation_source_concept_id unit_source_value 1  # 5.2
      - 1 person_id observation_concept_id observation_date observation_datetime 1 value_as_number value_as_string
        value_as_concept_id 1 unit_concept_id 1 visit_occurrence_id 1 observation_source_value
        observation_source_concept_id unit_source_value 1  # 5.3
      - 1 person_id observation_concept_id observation_date observation_datetime 1 value_as_number value_as_string
        value_as_concept_id 1 unit_concept_id 1 visit_occurrence_id 1 observation_source_value
        observation_source_concept_id unit_source_value 4  # 5.4 and 6.0

  # Drugs and measurements are recorded as they happen.
  drug_exposure:
    <<: *records
    files: (^|/)drug_exposure([./]|[-_]?\d)
    required: false
    aliases:
      {standard_id: [drug_concept_id], source_id: [drug_source_concept_id], source_value: [drug_source_value],
       start_date: [drug_exposure_start_date, drug_exposure_start_datetime],
       start_datetime: [drug_exposure_start_datetime]}
    time: $start
    drop:
      copying a condition: standard_id = '0' AND source.domain_id IN ('Condition', 'Observation')
    status: null
    codes: [{code: $concept, modality: medication}]
    orders:
      - 1 person_id drug_concept_id drug_exposure_start_date drug_exposure_start_datetime 12 visit_occurrence_id
        drug_source_value drug_source_concept_id 2  # 5.2
      - 1 person_id drug_concept_id drug_exposure_start_date drug_exposure_start_datetime 12 visit_occurrence_id 1
        drug_source_value drug_source_concept_id 2

  # The vocabulary files a metastasis (C77 to C79) here. It is a diagnosis, and dated as one.
  measurement:
    <<: *records
    files: (^|/)measurement([./]|[-_]?\d)
    required: false
    text: *with_values
    ids: *ids_of_values
    optional: *optional_values
    lookups: *lookups_of_values
    aliases:
      {standard_id: [measurement_concept_id], source_id: [measurement_source_concept_id],
       source_value: [measurement_source_value], start_date: [measurement_date, measurement_datetime],
       start_datetime: [measurement_datetime], answer_id: [value_as_concept_id]}
    time: if($measured_diagnosis IS NULL, $start, greatest($start, visit._time))
    status: null
    numeric_value: $number
    unit: $unit
    text_value: $answer
    codes: [{code: "coalesce($measured_diagnosis, $concept)", modality: order}]
    orders:
      - 1 person_id measurement_concept_id measurement_date measurement_datetime 1 operator_concept_id value_as_number
        value_as_concept_id unit_concept_id 3 visit_occurrence_id measurement_source_value
        measurement_source_concept_id unit_source_value value_source_value  # 5.2
      - 1 person_id measurement_concept_id measurement_date measurement_datetime 2 operator_concept_id value_as_number
        value_as_concept_id unit_concept_id 3 visit_occurrence_id 1 measurement_source_value
        measurement_source_concept_id unit_source_value value_source_value  # 5.3 and 6.0
      - 1 person_id measurement_concept_id measurement_date measurement_datetime 2 operator_concept_id value_as_number
        value_as_concept_id unit_concept_id 3 visit_occurrence_id 1 measurement_source_value
        measurement_source_concept_id unit_source_value 1 value_source_value 2  # 5.4

define:
  number: CASE operator_concept_id WHEN '4171756' THEN '<' WHEN '4172704' THEN '>' ELSE '' END || value_as_number
  # The source's unit comes last, since the number may have been converted to the concept's. The usual concepts are
  # listed for extracts that have no vocabulary.
  unit: |
    coalesce(unit.concept_code, CASE unit_concept_id
      WHEN '8840' THEN 'mg/dL' WHEN '8713' THEN 'g/dL' WHEN '8636' THEN 'g/L' WHEN '8751' THEN 'mg/L'
      WHEN '8753' THEN 'mmol/L' WHEN '8749' THEN 'umol/L' WHEN '8842' THEN 'ng/mL' WHEN '8645' THEN 'U/L'
      WHEN '8848' THEN '10^3/uL' WHEN '8583' THEN 'fL' WHEN '8554' THEN '%' WHEN '8876' THEN 'mmHg'
      WHEN '9529' THEN 'kg' WHEN '8582' THEN 'cm' WHEN '9531' THEN 'kg/m2'
      ELSE 'OMOP/' || nullif(unit_concept_id, '0') END, unit_source_value)
  answer: |
    coalesce(answer.concept_name, CASE
      WHEN answer_id IN ('9191', '45884084') THEN 'positive'
      WHEN answer_id IN ('9189', '45878583') THEN 'negative'
      ELSE 'OMOP/' || nullif(answer_id, '0') END,
      CASE WHEN value_as_number IS NULL THEN coalesce(value_as_string, value_source_value) END)
  start: if(start_date IS NULL OR start_datetime::DATE = start_date, start_datetime, start_date)
  concept: |
    coalesce(standard.vocabulary_id || '/' || standard.concept_code, source.vocabulary_id || '/' || source.concept_code,
      'OMOP/' || nullif(standard_id, '0'), 'LOCAL/' || source_value)
  icd_source: |
    CASE WHEN source.vocabulary_id IN ('ICD9CM', 'ICD10CM', 'ICD10')
      THEN source.vocabulary_id || '/' || source.concept_code END
  icd_value: |
    CASE
      WHEN regexp_matches(source_value, '(?i)^ICD[-\w]*[:/]') THEN source_value
      -- A site's own number may look like a cancer of ICD-9, so the standard concept has its say.
      WHEN regexp_full_match(source_value, '(1[4-9]|20)\d{1,3}') AND standard.domain_id = 'Condition'
        AND NOT regexp_matches(standard.concept_name, '(?i)neoplas|malign|cancer|carcin|tumou?r|oma\b|leuk|metasta')
        THEN NULL
      WHEN coalesce(source.vocabulary_id LIKE 'ICD%', true)
        AND regexp_full_match(source_value, '(?i)\d{3}\.?\d{0,2}|E\d{3}\.\d|[A-Z]\d[\dA-Z]\.?[\dA-Z]{0,4}')
        THEN 'ICD/' || source_value
    END
  # A laboratory's own codes may look like the ICD's, so without a source concept only a metastasis is taken for one.
  measured_diagnosis: |
    coalesce($icd_source, CASE WHEN source.concept_id IS NULL
      AND regexp_full_match(source_value, '(?i)C7[789B]\.?\d{1,2}|19[678]\.\d{1,2}') THEN 'ICD/' || source_value END)
  # The ICD's V and Z codes say by themselves whose history they are.
  is_status_code: coalesce(regexp_full_match(coalesce(source.concept_code, source_value), '(?i)[VZ]\d\d\.?\d{0,3}'), false)
  # Concepts such as "History of event", which leave the disease to another column.
  open_context: |
    CASE
      WHEN standard_id IN ('4167217', '4210989') THEN 'family'
      WHEN standard_id IN ('1340204', '4214956') THEN 'history'
      WHEN standard_id = '4219847' THEN 'suspected'
    END
  context: |
    CASE
      WHEN $open_context IS NULL AND standard.domain_id IS DISTINCT FROM 'Observation' THEN NULL
      WHEN $is_status_code THEN NULL
      WHEN $open_context IS NOT NULL THEN $open_context
      WHEN source.domain_id IS DISTINCT FROM 'Condition' THEN NULL
      WHEN regexp_matches(standard.concept_name, '(?i)^(family history|FH:)') THEN 'family'
      WHEN regexp_matches(standard.concept_name, '(?i)^((personal |past )?history of|H/O:)') THEN 'history'
      WHEN regexp_matches(standard.concept_name, '(?i)suspected') THEN 'suspected'
      WHEN regexp_matches(standard.concept_name, '(?i)excluded|ruled out|^no history') THEN 'ruled out'
    END
  disease: |
    coalesce($icd_source, $icd_value, CASE WHEN $open_context IS NOT NULL THEN coalesce(
      answer.vocabulary_id || '/' || answer.concept_code,
      CASE WHEN source.domain_id = 'Condition' THEN source.vocabulary_id || '/' || source.concept_code END,
      'OMOP/' || nullif(answer_id, '0')) END)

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
