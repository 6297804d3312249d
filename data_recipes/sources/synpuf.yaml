description: CMS's 2008-2010 DE-SynPUF, as CMS ships it
simulated: true
sexes: {1: M, 2: F}

# The chronic-condition flags (SP_CNCR and others) sum up a whole year and would give the label away. The admitting
# diagnosis is a suspicion, which must not make a case. Neither is read.
tables:
  beneficiaries:
    files: Beneficiary_Summary
    required: true
    text: [DESYNPUF_ID, BENE_SEX_IDENT_CD, BENE_HI_CVRAGE_TOT_MONS, BENE_SMI_CVRAGE_TOT_MONS]
    dates: [BENE_DEATH_DT]
    partial_dates: [BENE_BIRTH_DT]
    from_name: {YEAR: '(\d{4})_Beneficiary'}
    subject_id: DESYNPUF_ID
    birth: BENE_BIRTH_DT
    death: BENE_DEATH_DT
    sex: BENE_SEX_IDENT_CD
    # Only the number of covered months is given, so any month of Part A or B covers the year.
    covered_from: |
      CASE WHEN greatest(try_cast(BENE_HI_CVRAGE_TOT_MONS AS INT), try_cast(BENE_SMI_CVRAGE_TOT_MONS AS INT)) > 0
      THEN make_date(YEAR::INT, 1, 1) END
    covered_to: make_date(YEAR::INT, 12, 31)

  inpatient:
    files: Inpatient_Claims
    text: [DESYNPUF_ID]
    dates: [NCH_BENE_DSCHRG_DT, CLM_THRU_DT]
    subject_id: DESYNPUF_ID
    time: coalesce(NCH_BENE_DSCHRG_DT, CLM_THRU_DT)
    codes: &facility_codes
      - {columns: ["ICD9_DGNS_CD_{1..10}"], system: ICD9CM}
      - {columns: [ICD9_PRCDR_CD_1], system: ICD9Proc}
      - {columns: ["ICD9_PRCDR_CD_{2..6}"], drop: in procedure columns that CMS filled with diagnoses}
      - {columns: ["HCPCS_CD_{1..45}"], code: &hcpcs "if($value < 'A', 'CPT4/', 'HCPCS/') || $value"}

  outpatient:
    files: Outpatient_Claims
    text: [DESYNPUF_ID]
    dates: [CLM_THRU_DT]
    subject_id: DESYNPUF_ID
    time: CLM_THRU_DT
    codes: *facility_codes

  carrier:
    files: Carrier_Claims
    text: [DESYNPUF_ID]
    dates: [CLM_THRU_DT]
    subject_id: DESYNPUF_ID
    time: CLM_THRU_DT
    codes:
      - {columns: ["ICD9_DGNS_CD_{1..8}", "LINE_ICD9_DGNS_CD_{1..13}"], system: ICD9CM}
      - {columns: ["HCPCS_CD_{1..13}"], code: *hcpcs}

  prescriptions:
    files: Prescription_Drug_Events
    text: [DESYNPUF_ID]
    dates: [SRVC_DT]
    subject_id: DESYNPUF_ID
    time: SRVC_DT
    codes:
      - {columns: [PROD_SRVC_ID], system: NDC}
