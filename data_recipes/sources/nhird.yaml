description: Taiwan's NHIRD, as NHRI fixed-width files or CSV, or in the HWDC layout as CSV or SAS7BDAT
# Until 2000 a cancer could be written as an A-code, and its first ICD code would then look like a new case.
outcomes_from: "2001-01-01"
sexes: {1: M, 2: F}

# Columns have NHRI's names, with HWDC's as aliases.
tables:
  ID:
    files: (?<![a-z])ID(?![a-z])
    text: [ID, ID_SEX]
    dates: [ID_IN_DATE, ID_OUT_DATE]
    partial_dates: [ID_BIRTHDAY]
    optional: [ID_IN_DATE, ID_OUT_DATE]
    subject_id: ID
    birth: ID_BIRTHDAY
    sex: ID_SEX
    covered_from: ID_IN_DATE
    covered_to: ID_OUT_DATE

  ENROL:  # HWDC's monthly snapshot
    files: ENROL
    text: [ID, ID_S, ID_STATUS]
    partial_dates: [ID_BIRTH_Y, PREM_YM]
    subject_id: ID
    birth: ID_BIRTH_Y
    sex: ID_S
    death: CASE WHEN ID_STATUS = '5' THEN last_day(PREM_YM) END
    covered_from: CASE WHEN coalesce(ID_STATUS, 'U') NOT IN ('2', '4', '5', 'X') THEN PREM_YM END
    covered_to: last_day(PREM_YM)

  CD:
    files: (?<![a-z])CD(?![a-z])|OPDTE
    text: &claim_text [FEE_YM, APPL_TYPE, HOSP_ID, APPL_DATE, CASE_TYPE, SEQ_NO, ID, ID_SEX]
    dates: [FUNC_DATE]
    partial_dates: [ID_BIRTHDAY]
    optional: [ID_SEX, ID_BIRTHDAY, ICD_OP_CODE, ICD_OP_CODE2]
    aliases:
      {ID_SEX: [ID_S], ACODE_ICD9_1: [ICD9CM_1], ACODE_ICD9_2: [ICD9CM_2], ACODE_ICD9_3: [ICD9CM_3],
       ICD_OP_CODE: [ICD_OP_CODE1]}
    key: &claim_key [FEE_YM, APPL_TYPE, HOSP_ID, APPL_DATE, "ltrim(CASE_TYPE, '0')", "ltrim(SEQ_NO, '0')"]
    subject_id: ID
    time: FUNC_DATE
    birth: ID_BIRTHDAY
    sex: ID_SEX
    codes:
      # ICD-10 came in 2016 under the same column names, and its A chapter looks like the A-codes.
      - columns: ["ACODE_ICD9_{1..3}"]
        code: &diagnosis |
          CASE
            WHEN $value < 'A' THEN 'ICD9CM/'
            WHEN $time >= '2016-01-01' THEN 'ICD10CM/'
            WHEN upper($value[1]) = 'A' THEN 'ACODE/'
            WHEN upper($value[1]) IN ('E', 'V') THEN 'ICD9CM/'
            ELSE 'NHIDIAGNOSIS/'
          END || $value
        modality: diagnosis
      - columns: [ICD_OP_CODE, ICD_OP_CODE2]
        code: &procedure if(length($value) = 7, 'ICD10PCS/', 'ICD9Proc/') || $value

  OO:
    files: (?<![a-z])OO(?![a-z])|OPDTO
    text: &order_text [FEE_YM, APPL_TYPE, HOSP_ID, APPL_DATE, CASE_TYPE, SEQ_NO, ORDER_TYPE]
    optional: [ORDER_TYPE]
    key: *claim_key
    parent: CD
    codes:
      # ORDER_TYPE 4 holds drugs too, so they are also known by their ten characters.
      - columns: [DRUG_NO]
        code: &order if(length($value) = 10 OR ORDER_TYPE = '1', 'NHIDRUG/', 'NHIORDER/') || $value

  DD:
    files: (?<![a-z])DD(?![a-z])|IPDTE
    text: [FEE_YM, APPL_TYPE, HOSP_ID, APPL_DATE, CASE_TYPE, SEQ_NO, ID, ID_SEX, E_BED_DAY, S_BED_DAY, TRAN_CODE]
    dates: [IN_DATE, OUT_DATE, APPL_END_DATE]
    partial_dates: [ID_BIRTHDAY]
    optional:
      [ID_SEX, ID_BIRTHDAY, OUT_DATE, APPL_END_DATE, E_BED_DAY, S_BED_DAY, TRAN_CODE, "EXT_CODE_{1..2}", ICD_OP_CODE,
       "ICD_OP_CODE_{1..4}"]
    aliases:
      {ID_SEX: [ID_S], ICD9CM_CODE: [ICD9CM_1], ICD9CM_CODE_1: [ICD9CM_2], ICD9CM_CODE_2: [ICD9CM_3],
       ICD9CM_CODE_3: [ICD9CM_4], ICD9CM_CODE_4: [ICD9CM_5], ICD_OP_CODE: [ICD_OP_CODE1],
       ICD_OP_CODE_1: [ICD_OP_CODE2], ICD_OP_CODE_2: [ICD_OP_CODE3], ICD_OP_CODE_3: [ICD_OP_CODE4],
       ICD_OP_CODE_4: [ICD_OP_CODE5], EXT_CODE_1: [EXT_CODE1], EXT_CODE_2: [EXT_CODE2]}
    key: *claim_key
    subject_id: ID
    # The discharge, or for an interim bill the end of its period. HWDC has neither: there it is the admission plus
    # the bed days, or the end of the month billed if that sum falls short of it, as on a long stay's later bills.
    time: coalesce(OUT_DATE, APPL_END_DATE, if($last_bed_day >= $month_billed, $last_bed_day, last_day($month_billed)))
    birth: ID_BIRTHDAY
    sex: ID_SEX
    death: CASE WHEN TRAN_CODE IN ('4', '9') THEN $time END
    codes:
      - {columns: [ICD9CM_CODE, "ICD9CM_CODE_{1..4}", "EXT_CODE_{1..2}"], code: *diagnosis, modality: diagnosis}
      - {columns: [ICD_OP_CODE, "ICD_OP_CODE_{1..4}"], code: *procedure}

  DO:
    files: (?<![a-z])DO(?![a-z])|IPDTO
    text: *order_text
    optional: [ORDER_TYPE]
    key: *claim_key
    parent: DD
    codes:
      - {columns: [ORDER_CODE], code: *order}

  # Its diagnoses are not read: they are the prescriber's, and on a second day they would seem to confirm a case.
  GD:
    files: (?<![a-z])GD(?![a-z])|DRUGE
    text: *claim_text
    dates: [DRUG_DATE, FUNC_DATE]
    partial_dates: [ID_BIRTHDAY]
    optional: [ID_SEX, ID_BIRTHDAY, DRUG_DATE]
    aliases: {ID_SEX: [ID_S, SEX]}
    key: *claim_key
    subject_id: ID
    # A refill is dispensed months after its prescription.
    time: coalesce(DRUG_DATE, greatest(FUNC_DATE, $month_billed))
    birth: ID_BIRTHDAY
    sex: ID_SEX

  GO:
    files: (?<![a-z])GO(?![a-z])|DRUGO
    text: *order_text
    optional: [ORDER_TYPE]
    key: *claim_key
    parent: GD
    codes:
      - {columns: [DRUG_NO], code: *order}

  HV:
    files: (?<![a-z])HV(?![a-z])
    text: [ID, ID_SEX]
    dates: [APPL_DATE, DEATH_DATE]
    partial_dates: [ID_BIRTHDAY]
    optional: [ID_SEX, ID_BIRTHDAY, DEATH_DATE]
    aliases: {ID_SEX: [SEX], ID_BIRTHDAY: [BIRTHDAY], DISE_CODE: [ICD9CM_CODE]}
    subject_id: ID
    time: APPL_DATE
    birth: ID_BIRTHDAY
    sex: ID_SEX
    death: DEATH_DATE
    codes:
      - {columns: [DISE_CODE], system: REGISTRY, code: *diagnosis}

define:
  month_billed: try_strptime(FEE_YM, '%Y%m')
  last_bed_day: IN_DATE + to_days(try_cast(E_BED_DAY AS INT) + coalesce(try_cast(S_BED_DAY AS INT), 0))

# Record length -> field -> its first and last byte. Where a field has two places, the one that holds a date is right.
layouts:
  ID:
    106:  # 1996 on
      {ID: [1, 32], ID_BIRTHDAY: [72, 79], ID_SEX: [80, 80], ID_IN_DATE: [[90, 97], [91, 98]], ID_OUT_DATE: [99, 106]}
  CD:
    299:  # 1996-2003
      {FEE_YM: [1, 6], APPL_TYPE: [7, 7], HOSP_ID: [8, 41], APPL_DATE: [42, 49], CASE_TYPE: [50, 51],
       SEQ_NO: [52, 57], FUNC_DATE: [68, 75], ID_BIRTHDAY: [84, 91], ID: [92, 123], ACODE_ICD9_1: [131, 135],
       ACODE_ICD9_2: [136, 140], ACODE_ICD9_3: [141, 145], ICD_OP_CODE: [146, 149], ID_SEX: [299, 299]}
    300:  # 2004-2011
      {FEE_YM: [1, 6], APPL_TYPE: [7, 7], HOSP_ID: [8, 41], APPL_DATE: [42, 49], CASE_TYPE: [50, 51],
       SEQ_NO: [52, 57], FUNC_DATE: [68, 75], ID_BIRTHDAY: [84, 91], ID: [92, 123], ACODE_ICD9_1: [132, 136],
       ACODE_ICD9_2: [137, 141], ACODE_ICD9_3: [142, 146], ICD_OP_CODE: [147, 150], ID_SEX: [300, 300]}
    377:  # 2012 on
      {FEE_YM: [1, 6], APPL_TYPE: [7, 7], HOSP_ID: [8, 41], APPL_DATE: [42, 49], CASE_TYPE: [50, 51],
       SEQ_NO: [52, 57], FUNC_DATE: [68, 75], ID_BIRTHDAY: [84, 91], ID: [92, 123], ACODE_ICD9_1: [132, 146],
       ACODE_ICD9_2: [147, 161], ACODE_ICD9_3: [162, 176], ICD_OP_CODE: [177, 191], ID_SEX: [341, 341]}
  OO:
    119: &oo119  # 1997-2006
      {FEE_YM: [1, 6], APPL_TYPE: [7, 7], HOSP_ID: [8, 41], APPL_DATE: [42, 49], CASE_TYPE: [50, 51],
       SEQ_NO: [52, 57], ORDER_TYPE: [58, 58], DRUG_NO: [59, 70]}
    124: *oo119  # 2007-2011
    195: *oo119  # 2012 on
  DD:
    492:  # 1996-2003
      {FEE_YM: [1, 6], APPL_TYPE: [7, 7], HOSP_ID: [8, 41], APPL_DATE: [42, 49], CASE_TYPE: [50, 50],
       SEQ_NO: [51, 56], ID: [57, 88], ID_BIRTHDAY: [89, 96], IN_DATE: [104, 111], OUT_DATE: [112, 119],
       APPL_END_DATE: [128, 135], E_BED_DAY: [136, 138], S_BED_DAY: [139, 141], EXT_CODE_1: [179, 183],
       EXT_CODE_2: [184, 188], TRAN_CODE: [189, 189], ICD9CM_CODE: [190, 194], ICD9CM_CODE_1: [195, 199],
       ICD9CM_CODE_2: [200, 204], ICD9CM_CODE_3: [205, 209], ICD9CM_CODE_4: [210, 214], ICD_OP_CODE: [215, 218],
       ICD_OP_CODE_1: [219, 222], ICD_OP_CODE_2: [223, 226], ICD_OP_CODE_3: [227, 230], ICD_OP_CODE_4: [231, 234],
       ID_SEX: [492, 492]}
    493:  # 2004-2006
      {FEE_YM: [1, 6], APPL_TYPE: [7, 7], HOSP_ID: [8, 41], APPL_DATE: [42, 49], CASE_TYPE: [50, 50],
       SEQ_NO: [51, 56], ID: [57, 88], ID_BIRTHDAY: [89, 96], IN_DATE: [105, 112], OUT_DATE: [113, 120],
       APPL_END_DATE: [129, 136], E_BED_DAY: [137, 139], S_BED_DAY: [140, 142], EXT_CODE_1: [180, 184],
       EXT_CODE_2: [185, 189], TRAN_CODE: [190, 190], ICD9CM_CODE: [191, 195], ICD9CM_CODE_1: [196, 200],
       ICD9CM_CODE_2: [201, 205], ICD9CM_CODE_3: [206, 210], ICD9CM_CODE_4: [211, 215], ICD_OP_CODE: [216, 219],
       ICD_OP_CODE_1: [220, 223], ICD_OP_CODE_2: [224, 227], ICD_OP_CODE_3: [228, 231], ICD_OP_CODE_4: [232, 235],
       ID_SEX: [493, 493]}
    494:  # 2007-2011
      {FEE_YM: [1, 6], APPL_TYPE: [7, 7], HOSP_ID: [8, 41], APPL_DATE: [42, 49], CASE_TYPE: [50, 51],
       SEQ_NO: [52, 57], ID: [58, 89], ID_BIRTHDAY: [90, 97], IN_DATE: [106, 113], OUT_DATE: [114, 121],
       APPL_END_DATE: [130, 137], E_BED_DAY: [138, 140], S_BED_DAY: [141, 143], EXT_CODE_1: [181, 185],
       EXT_CODE_2: [186, 190], TRAN_CODE: [191, 191], ICD9CM_CODE: [192, 196], ICD9CM_CODE_1: [197, 201],
       ICD9CM_CODE_2: [202, 206], ICD9CM_CODE_3: [207, 211], ICD9CM_CODE_4: [212, 216], ICD_OP_CODE: [217, 220],
       ICD_OP_CODE_1: [221, 224], ICD_OP_CODE_2: [225, 228], ICD_OP_CODE_3: [229, 232], ICD_OP_CODE_4: [233, 236],
       ID_SEX: [494, 494]}
    633:  # 2012 on
      {FEE_YM: [1, 6], APPL_TYPE: [7, 7], HOSP_ID: [8, 41], APPL_DATE: [42, 49], CASE_TYPE: [50, 51],
       SEQ_NO: [52, 57], ID: [58, 89], ID_BIRTHDAY: [90, 97], IN_DATE: [106, 113], OUT_DATE: [114, 121],
       APPL_END_DATE: [130, 137], E_BED_DAY: [138, 140], S_BED_DAY: [141, 143], EXT_CODE_1: [181, 195],
       EXT_CODE_2: [196, 210], TRAN_CODE: [211, 211], ICD9CM_CODE: [212, 226], ICD9CM_CODE_1: [227, 241],
       ICD9CM_CODE_2: [242, 256], ICD9CM_CODE_3: [257, 271], ICD9CM_CODE_4: [272, 286], ICD_OP_CODE: [287, 301],
       ICD_OP_CODE_1: [302, 316], ICD_OP_CODE_2: [317, 331], ICD_OP_CODE_3: [332, 346], ICD_OP_CODE_4: [347, 361],
       ID_SEX: [619, 619]}
  DO:
    103:  # 1996-2006
      {FEE_YM: [1, 6], APPL_TYPE: [7, 7], HOSP_ID: [8, 41], APPL_DATE: [42, 49], CASE_TYPE: [50, 50],
       SEQ_NO: [51, 56], ORDER_TYPE: [62, 62], ORDER_CODE: [63, 74]}
    104:  # 2007-2011
      {FEE_YM: [1, 6], APPL_TYPE: [7, 7], HOSP_ID: [8, 41], APPL_DATE: [42, 49], CASE_TYPE: [50, 51],
       SEQ_NO: [52, 57], ORDER_TYPE: [63, 63], ORDER_CODE: [64, 75]}
    224:  # 2012 on
      {FEE_YM: [1, 6], APPL_TYPE: [7, 7], HOSP_ID: [8, 41], APPL_DATE: [42, 49], CASE_TYPE: [50, 51],
       SEQ_NO: [52, 57], ORDER_TYPE: [58, 58], ORDER_CODE: [59, 70]}
  GD:
    244: &gd244  # 1996-1998
      {FEE_YM: [1, 6], APPL_TYPE: [7, 7], HOSP_ID: [8, 41], APPL_DATE: [42, 49], CASE_TYPE: [50, 50],
       SEQ_NO: [51, 56], FUNC_DATE: [95, 102], DRUG_DATE: [103, 110], ID_BIRTHDAY: [111, 118], ID: [119, 150],
       ID_SEX: [244, 244]}
    266: *gd244  # 1999-2003
    268: &gd268  # 2004-2009
      {FEE_YM: [1, 6], APPL_TYPE: [7, 7], HOSP_ID: [8, 41], APPL_DATE: [42, 49], CASE_TYPE: [50, 50],
       SEQ_NO: [51, 56], FUNC_DATE: [95, 102], DRUG_DATE: [103, 110], ID_BIRTHDAY: [111, 118], ID: [119, 150],
       ID_SEX: [246, 246]}
    298: *gd268  # 2010-2011
    299: *gd268  # 2012 on
  GO:
    99: &go99  # 1996-2006
      {FEE_YM: [1, 6], APPL_TYPE: [7, 7], HOSP_ID: [8, 41], APPL_DATE: [42, 49], CASE_TYPE: [50, 50],
       SEQ_NO: [51, 56], DRUG_NO: [57, 68]}
    104: *go99  # 2007-2011
    112: *go99  # 2012 on
  HV:
    312:  # 1996-2004
      {ID: [1, 32], DISE_CODE: [33, 37], ID_BIRTHDAY: [40, 47], ID_SEX: [48, 48], APPL_DATE: [49, 56]}
    317: &hv317  # 2005-2009
      {ID: [1, 32], DISE_CODE: [33, 37], ID_BIRTHDAY: [40, 47], ID_SEX: [48, 48], APPL_DATE: [49, 56],
       DEATH_DATE: [294, 301]}
    348: *hv317  # 2010-2011
    365: *hv317  # 2012 on
