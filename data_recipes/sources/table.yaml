description: CSV or Parquet with subject_id, time and code, and optionally system, birth_date and sex

tables:
  table:
    files: ""  # every file
    text: [subject_id, system, status, sex, split]
    dates: [time, death_date]
    partial_dates: [birth_date]
    optional: [system, status, sex, split, birth_date, death_date]
    aliases: {subject_id: [subjectid], birth_date: [birthdate, date_of_birth, dob], sex: [gender]}
    lists_all_codes: true
    patterns:
      birth_date:
        - (patient|pat|pt|member|mbr|bene|person)? (dob | (birth|brth|born)(date|dt|dte|day|on|dts)(time)? | (date|dt)(of)?birth)
        - (patient|pat|pt|member|mbr|bene|person)? (yob | (birth|brth)(year|yr) | (year|yr)(of)?birth | born)
        - 出生日期|生日
      death_date:
        - (patient|pat|pt|member|mbr|bene|person)?
          (dod | (death|dth|deceased|died)(date|dt|dte|on|at|time|dts)(time)? | (date|dt)(of)?(death|died|deceased))
        - 死亡日期
      sex:
        - (patient|pat|pt|member|mbr|bene|person|legal|birth|administrative|biological)? sex (atbirth|assignedatbirth)?
          (code|cd|identcd)?
        - (patient|pat|pt|member|mbr|bene|person|administrative)? (gender|gndr) (code|cd)? | 性別
      status:
        - (condition)? verificationstatus (code)?
        - (dx|diag|diagnosis|diagnostic|condition|problem|code) (status|certainty) | certainty | assertion
        - status
    lookalikes:
      birth_date: ^(?!.*(weight|place|country|state|city|order|sex|control|defect)) .* (birth|\b(dob|yob|brth|born)\b)
      death_date: death | deceased | \b(dod|dth|died|dead|alive|vital\ status|expire\ flag)\b
      sex: ^(?!.*(provider|doctor|physician|clinician|partner|orientation)) .* \b(sex|gender|gndr|male|female)\b
      status: \b(ruled?\ ?out|suspected|certainty|verification)\b
    subject_id: subject_id
    time: time
    static_facts: true
    status: status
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
            WHEN $system IS NULL THEN $value
            -- A slash follows a system's name, unless a code comes before it, as in 401.9/162.9.
            WHEN NOT contains($value, '/') OR regexp_matches($value, '^\W*[A-Za-z]?\d\d[\w.]*\s*[/,;| ]')
              THEN $system || '/' || $value
            ELSE $value
          END
