description: CSV or Parquet with subject_id, time and code, and optionally system, values, birth_date and sex

tables:
  table:
    files: ""  # every file
    text: [subject_id, system, status, sex, split, numeric_value, unit, text_value]
    dates: [time, death_date]
    partial_dates: [birth_date]
    optional: [system, status, sex, split, birth_date, death_date, numeric_value, unit, text_value]
    aliases: {subject_id: [subjectid], birth_date: [birthdate, date_of_birth, dob], sex: [gender]}
    lists_all_codes: true
    patterns:
      birth_date: &birth_date
        - (patient|pat|pt|member|mbr|bene|person)? (dob | (birth|brth|born)(date|dt|dte|day|on|dts)(time)? | (date|dt)(of)?birth)
        - (patient|pat|pt|member|mbr|bene|person)? (yob | (birth|brth)(year|yr) | (year|yr)(of)?birth | born)
        - 出生日期|生日
      death_date: &death_date
        - (patient|pat|pt|member|mbr|bene|person)?
          (dod | (death|dth|deceased|died)(date|dt|dte|on|at|time|dts)(time)? | (date|dt)(of)?(death|died|deceased))
        - 死亡日期
      sex: &sex
        - (patient|pat|pt|member|mbr|bene|person|legal|birth|administrative|biological)? sex (atbirth|assignedatbirth)?
          (code|cd|identcd)?
        - (patient|pat|pt|member|mbr|bene|person|administrative)? (gender|gndr) (code|cd)? | 性別
      status:
        - (condition)? verificationstatus (code)?
        - (dx|diag|diagnosis|diagnostic|condition|problem|code) (status|certainty) | certainty | assertion
        - status
      # A row often has several of these, so each pattern fits few names.
      numeric_value:
        - numericvalue | valuenum(eric|ber)?
        - valueasnumber | (num|numerical|nval)(value|num) | (ord|result)num(eric)?(value)? | numericresult
        - valuequantity(value)?
        - (result|lab|test|obs|observation|measurement)value
        - value
        - (lab|test)result
        - result
      unit:
        - units?ofmeasure(ment)? | (value|result|lab|test)(units?|uom)
        - uom | unitsourcevalue
        - units
      text_value:
        - textvalue | value(as)?(text|string)
        - result(text|string) | (text|qualitative)result | (string|categorical)value
        - (result|lab|test|obs|observation|measurement)value
        - value
        - (lab|test)result
        - result
    lookalikes:
      birth_date: &like_birth ^(?!.*(weight|place|country|state|city|order|sex|control|defect)) .* (birth|\b(dob|yob|brth|born)\b)
      death_date: &like_death death | deceased | \b(dod|dth|died|dead|alive|vital\ status|expire\ flag)\b
      sex: &like_sex ^(?!.*(provider|doctor|physician|clinician|partner|orientation)) .* \b(sex|gender|gndr|male|female)\b
      status: \b(ruled?\ ?out|suspected|certainty|verification)\b
    drop: {that are totals: "CASE WHEN time IS NULL THEN regexp_full_match(subject_id, '(?i)(grand |sub)?totals?:?') END"}
    subject_id: subject_id
    time: time
    static_facts: true
    status: status
    birth: birth_date
    death: death_date
    sex: sex
    split: split
    numeric_value: numeric_value
    unit: unit
    text_value: text_value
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

# The file of data.people.
people:
  text: [person_id, sex, split]
  dates: [death_date, covered_from, covered_to]
  partial_dates: [birth_date]
  optional: [sex, split, birth_date, death_date, covered_from, covered_to]
  aliases:
    person_id: [subject_id, subjectid, patient_id, patientid, patid, member_id, memberid, personid, mrn, id]
    birth_date: [birthdate, date_of_birth, dob]
    sex: [gender]
  patterns:
    birth_date: *birth_date
    death_date: *death_date
    sex: *sex
    covered_from:
      - (cover(age|ed)? | enroll?(ment|ed)? | elig(ible|ibility)? | member(ship)? | insur(ed|ance) | plan |
        regist(ration|ered) | (observation)?period) (start|begin|from|since|eff|effective) (date|dt)?
      - (start|begin)(date)?of(cover(age)?|enroll?ment) | (enroll?(ment)?|registration|effective)(date|dt)
      - (start|begin|from) (date|dt)?
    covered_to:
      - (cover(age|ed)? | enroll?(ment|ed)? | elig(ible|ibility)? | member(ship)? | insur(ed|ance) | plan |
        regist(ration|ered) | (observation)?period) (end|stop|to|until|thru|through|term|termination) (date|dt)?
      - end(date)?of(cover(age)?|enroll?ment) | (disenroll?(ment)?|deregistration|term|termination)(date|dt)
      - (end|stop|to) (date|dt)?
  lookalikes:
    birth_date: *like_birth
    death_date: *like_death
    sex: *like_sex
    covered_from: \b(cover|enrol|eligib|join|entry).*\b(date|dt|start|from)\b | \bdate\ (joined|enrolled)\b
    covered_to: \b(cover|enrol|eligib).*\b(end|until)\b | \b(leav\w+|left|exit|cancel\w*|disenrol\w*)\ (date|dt)\b | \bdate\ left\b
  drop: {that are totals: "regexp_full_match(person_id, '(?i)(grand |sub)?totals?:?')"}
  subject_id: person_id
  birth: birth_date
  death: death_date
  sex: sex
  covered_from: covered_from
  covered_to: covered_to
  split: split
