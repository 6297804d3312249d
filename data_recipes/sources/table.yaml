description: CSV or Parquet with subject_id, time and code, and optionally system, birth_date and sex

tables:
  table:
    files: ""  # every file
    text: [subject_id, system, sex, split]
    dates: [time, death_date]
    partial_dates: [birth_date]
    optional: [system, sex, split, birth_date, death_date]
    aliases: {subject_id: [subjectid], birth_date: [birthdate, date_of_birth, dob], sex: [gender]}
    subject_id: subject_id
    time: time
    static_facts: true
    birth: birth_date
    death: death_date
    sex: sex
    split: split
    codes:
      - columns: [code]
        code: |
          CASE
            WHEN starts_with($value, 'MEDS_') OR starts_with($value, system || '/') THEN $value
            WHEN system IS NOT NULL THEN system || '/' || $value
            WHEN $system IS NOT NULL AND NOT contains($value, '/') THEN $system || '/' || $value
            ELSE $value
          END
