description: Taiwan's NHIRD, as NHRI fixed-width files or CSV, or in the HWDC layout as CSV or SAS7BDAT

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
