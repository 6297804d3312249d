# The simulator's clinical content. The associations are textbook ones; every number is invented.
#
# A visit lists `diagnoses`, `procedures`, `drugs` and `orders`, each with the chance that it is on the claim. An ICD-9
# key holds one or more codes or stems, and the claim gets one billable code under them. A visit with the order
# `ward fee` is a hospital stay.

# What people see a doctor for. `weights` is how common that is among children, adults, and people of 60 and over.
complaints:
  common cold:
    weights: [36, 16, 9]
    diagnoses: {"465 460 462 463": 1, "461 464.0": 0.2}
    drugs: {paracetamol: 0.7, dextromethorphan: 0.5, chlorpheniramine: 0.5, pseudoephedrine: 0.4, amoxicillin: 0.2}
  gastroenteritis:
    weights: [7, 4, 2]
    diagnoses: {"558.9 009": 1, "787.91 787.0": 0.3}
    drugs: {loperamide: 0.5, domperidone: 0.5, simethicone: 0.5}
  toothache:
    weights: [9, 8, 4]
    diagnoses: {"521.0 523 522": 1}
    drugs: {ibuprofen: 0.2}
    orders: {dental scaling: 0.5, dental filling: 0.5, dental X-ray: 0.3}
  dermatitis:
    weights: [5, 5, 4]
    diagnoses: {"692.9 708 691.8": 1}
    drugs: {betamethasone cream: 0.8, cetirizine: 0.6}
  conjunctivitis:
    weights: [4, 3, 4]
    diagnoses: {"372.0 372.1": 1, "367": 0.3}
    drugs: {sulfamethoxazole eye drops: 0.7, fluorometholone eye drops: 0.5}
    orders: {slit-lamp examination: 0.4}
  sprain:
    weights: [2, 4, 3]
    diagnoses: {"845 847 924": 1}
    drugs: {diclofenac: 0.7, chlorzoxazone: 0.4}
    orders: {limb X-ray: 0.3, physiotherapy: 0.3}
  urinary infection:
    weights: [0.5, 2, 2]
    diagnoses: {"599.0 595.0": 1}
    drugs: {cephalexin: 0.8, phenazopyridine: 0.4}
    orders: {urinalysis: 0.9, urine culture: 0.3}
  insomnia:
    weights: [0, 2, 3]
    diagnoses: {"780.52 307.4": 1}
    drugs: {zolpidem: 0.7, lorazepam: 0.3}
  cough:
    weights: [1.5, 1, 1]
    diagnoses: {"786.2": 1}
    drugs: {dextromethorphan: 0.7, ambroxol: 0.5}
    orders: {chest X-ray: 0.15}
  bronchitis:
    weights: [6, 1.5, 1.5]
    diagnoses: {"466.0 490": 1, "786.2": 0.2}
    drugs: {ambroxol: 0.7, amoxicillin: 0.4, procaterol: 0.4, paracetamol: 0.4}
  breathlessness:
    weights: [0.1, 0.2, 0.5]
    diagnoses: {"786.05 786.09 786.07": 1}
    drugs: {procaterol: 0.4, theophylline: 0.3}
    orders: {chest X-ray: 0.4, spirometry: 0.2, electrocardiogram: 0.3}
  chest pain:
    weights: [0.1, 0.5, 0.7]
    diagnoses: {"786.5": 1}
    drugs: {diclofenac: 0.3, alprazolam: 0.2}
    orders: {electrocardiogram: 0.6, chest X-ray: 0.4}
  pneumonia:
    weights: [0.6, 0.2, 0.5]
    diagnoses: {"486 485 482": 1, "780.60": 0.3}
    drugs: {levofloxacin: 0.5, azithromycin: 0.4, ambroxol: 0.6}
    orders: {chest X-ray: 0.9, blood count: 0.6, sputum culture: 0.3}
  haemoptysis:
    weights: [0, 0.04, 0.08]
    diagnoses: {"786.30 786.39": 1}
    drugs: {tranexamic acid: 0.7}
    orders: {chest X-ray: 0.7, sputum culture: 0.4}
  fatigue:
    weights: [0.1, 0.6, 0.7]
    diagnoses: {"780.79": 1}
    drugs: {vitamin B complex: 0.5}
    orders: {blood count: 0.4, liver enzymes: 0.3}
  weight loss:
    weights: [0.1, 0.08, 0.15]
    diagnoses: {"783.21 783.0": 1}
    drugs: {cyproheptadine: 0.3}
    orders: {blood count: 0.5, thyroid function: 0.4, fasting glucose: 0.4}
  anaemia:
    weights: [0.2, 0.3, 0.4]
    diagnoses: {"285.9 280.9": 1}
    drugs: {ferrous sulfate: 0.6}
    orders: {blood count: 0.9, ferritin: 0.4}
  dyspepsia:
    weights: [1, 2, 2]
    diagnoses: {"536.8 535.5 535.0": 1}
    drugs: {famotidine: 0.6, antacid: 0.6, simethicone: 0.4}
  abdominal pain:
    weights: [1, 1, 1]
    diagnoses: {"789.0": 1}
    drugs: {hyoscine: 0.6, antacid: 0.4}
    orders: {abdominal X-ray: 0.2, abdominal ultrasound: 0.15}
  back pain:
    weights: [0.1, 2.5, 3]
    diagnoses: {"724.2 724.5": 1}
    drugs: {diclofenac: 0.7, chlorzoxazone: 0.5}
    orders: {spine X-ray: 0.2, physiotherapy: 0.3}
  abnormal liver tests:
    weights: [0, 0.4, 0.4]
    diagnoses: {"794.8 790.4 573.9": 1}
    drugs: {silymarin: 0.6}
    orders: {liver enzymes: 0.9, bilirubin: 0.4, abdominal ultrasound: 0.3}
  low platelets:
    weights: [0.02, 0.04, 0.08]
    diagnoses: {"287.5 789.2": 1}
    orders: {blood count: 0.9, prothrombin time: 0.5}
  oedema:
    weights: [0, 0.15, 0.4]
    diagnoses: {"782.3 789.59": 1}
    drugs: {furosemide: 0.6, spironolactone: 0.3}
    orders: {albumin: 0.5, creatinine: 0.5}
  itching:
    weights: [0.2, 0.3, 0.6]
    diagnoses: {"698.9 698.8": 1}
    drugs: {cetirizine: 0.8}
  high glucose:
    weights: [0, 0.2, 0.4]
    diagnoses: {"790.29 250.00 250.02": 1}
    drugs: {metformin: 0.4, glimepiride: 0.2}
    orders: {fasting glucose: 0.9, HbA1c: 0.7}
  biliary colic:
    weights: [0, 0.1, 0.2]
    diagnoses: {"574.2 576.8 577.0": 1}
    drugs: {hyoscine: 0.6, ursodeoxycholic acid: 0.4}
    orders: {abdominal ultrasound: 0.6, lipase: 0.5, bilirubin: 0.5}
  dizziness:
    weights: [0.1, 1.2, 2.5]
    diagnoses: {"780.4 386.1": 1}
    drugs: {diphenidol: 0.6, betahistine: 0.5}
  headache:
    weights: [0.5, 2, 1.5]
    diagnoses: {"784.0 307.81": 1}
    drugs: {paracetamol: 0.8, ibuprofen: 0.3}
  palpitations:
    weights: [0, 0.4, 0.5]
    diagnoses: {"785.1 427.9": 1}
    drugs: {propranolol: 0.6}
    orders: {electrocardiogram: 0.7, Holter monitor: 0.15}
  angina:
    weights: [0, 0.08, 0.3]
    diagnoses: {"413.9": 1}
    drugs: {nitroglycerin: 0.7, aspirin: 0.5}
    orders: {electrocardiogram: 0.8, exercise test: 0.2}
  numbness:
    weights: [0, 0.2, 0.4]
    diagnoses: {"782.0 781.2": 1}
    drugs: {vitamin B complex: 0.6, piracetam: 0.3}
  transient ischaemia:
    weights: [0, 0.03, 0.15]
    diagnoses: {"435": 1}
    drugs: {aspirin: 0.7, piracetam: 0.4}
    orders: {carotid ultrasound: 0.3}

# The stay in which a person dies.
last_stay:
  diagnoses: {"518.81 427.5 038.9": 1, "486 584.9": 0.5}
  procedures: {"96.04 99.60": 0.5}
  drugs: {morphine: 0.5, ceftriaxone: 0.6, saline: 0.9}
  orders: {ward fee: 1, blood count: 0.9, chest X-ray: 0.8}

# Conditions that last. By age a, a share 1 - exp(-onset * (a / 60) ** age_power) of typical people have had the onset.
#   male_ratio  men's rate over women's        cause      a hidden trait that makes conditions cluster
#   reviewed    share of routine appointments  mortality  excess deaths a year
#   admission   a stay at the onset            treatment  visits in the first six months
#   registry    share with a certificate
conditions:
  hypertension:
    {onset: 0.35, age_power: 4, male_ratio: 1.2, cause: metabolic, reviewed: 0.7,
     diagnoses: {"401.9 401.1 402.90": 1}, drugs: {amlodipine: 0.7, valsartan: 0.4, bisoprolol: 0.2},
     orders: {creatinine: 0.15, electrocardiogram: 0.05}}
  diabetes:
    {onset: 0.14, age_power: 3.5, male_ratio: 1.1, cause: metabolic, reviewed: 0.8, mortality: 0.005,
     diagnoses: {"250.00 250.02 250.40 250.60": 1}, drugs: {metformin: 0.8, glimepiride: 0.5, insulin: 0.1},
     orders: {fasting glucose: 0.6, HbA1c: 0.5}}
  hyperlipidaemia:
    {onset: 0.18, age_power: 3, cause: metabolic, reviewed: 0.45,
     diagnoses: {"272.4 272.0 272.2": 1}, drugs: {atorvastatin: 0.7, fenofibrate: 0.15}, orders: {lipid panel: 0.5}}
  coronary disease:
    {onset: 0.05, age_power: 5, male_ratio: 1.6, cause: metabolic, reviewed: 0.6, mortality: 0.01,
     diagnoses: {"414.9 414.00 414.01": 1}, drugs: {aspirin: 0.8, bisoprolol: 0.4, nitroglycerin: 0.2},
     orders: {electrocardiogram: 0.2}}
  atrial fibrillation:
    {onset: 0.015, age_power: 6, male_ratio: 1.3, cause: metabolic, reviewed: 0.6, mortality: 0.01,
     diagnoses: {"427.31": 1}, drugs: {warfarin: 0.5, digoxin: 0.3}, orders: {prothrombin time: 0.4}}
  kidney disease:
    {onset: 0.025, age_power: 5, cause: metabolic, reviewed: 0.6, mortality: 0.02,
     diagnoses: {"585": 1}, drugs: {furosemide: 0.3, valsartan: 0.4}, orders: {creatinine: 0.8, urinalysis: 0.4}}
  gout:
    {onset: 0.05, age_power: 2.5, male_ratio: 4, cause: metabolic, reviewed: 0.3,
     diagnoses: {"274.9 274.0": 1}, drugs: {allopurinol: 0.5, colchicine: 0.5}, orders: {uric acid: 0.4}}
  fatty liver:
    {onset: 0.04, age_power: 2.5, male_ratio: 1.5, cause: metabolic, reviewed: 0.25,
     diagnoses: {"571.8": 1}, drugs: {silymarin: 0.4}, orders: {liver enzymes: 0.7, abdominal ultrasound: 0.3}}
  tobacco dependence:
    {onset: 0.06, age_power: 2, male_ratio: 6, cause: smoking, reviewed: 0.25, mortality: 0.003,
     diagnoses: {"305.1": 1}, drugs: {nicotine patch: 0.4, varenicline: 0.2}, orders: {cessation counselling: 0.5}}
  COPD:
    {onset: 0.04, age_power: 4.5, male_ratio: 2.2, cause: smoking, reviewed: 0.5, mortality: 0.015,
     diagnoses: {"496 491.2 492.8": 1}, drugs: {theophylline: 0.5, tiotropium: 0.4, ambroxol: 0.4},
     orders: {spirometry: 0.1, chest X-ray: 0.1}}
  old tuberculosis:
    {onset: 0.015, age_power: 3, male_ratio: 2, cause: smoking, reviewed: 0.25,
     diagnoses: {"137.0 494.0": 1}, drugs: {ambroxol: 0.4}, orders: {chest X-ray: 0.6, sputum culture: 0.3}}
  asthma:
    {onset: 0.06, age_power: 0.5, reviewed: 0.3,
     diagnoses: {"493.9 493.0": 1}, drugs: {budesonide: 0.6, procaterol: 0.5, montelukast: 0.3}}
  hepatitis B:
    {onset: 0.05, age_power: 1.5, male_ratio: 1.5, cause: liver, reviewed: 0.35,
     diagnoses: {"070.32 070.30 V02.61": 1}, drugs: {entecavir: 0.25, silymarin: 0.3},
     orders: {liver enzymes: 0.8, alpha-fetoprotein: 0.4, abdominal ultrasound: 0.4}}
  hepatitis C:
    {onset: 0.025, age_power: 3, cause: liver, reviewed: 0.35,
     diagnoses: {"070.54 070.70": 1}, drugs: {ribavirin: 0.1, silymarin: 0.4},
     orders: {liver enzymes: 0.8, alpha-fetoprotein: 0.4, abdominal ultrasound: 0.4}}
  cirrhosis:
    {onset: 0.012, age_power: 4, male_ratio: 2, cause: liver, reviewed: 0.6, mortality: 0.03,
     diagnoses: {"571.5 571.2": 1}, drugs: {spironolactone: 0.4, propranolol: 0.3, lactulose: 0.3},
     orders: {albumin: 0.5, bilirubin: 0.5, abdominal ultrasound: 0.4}}
  alcohol dependence:
    {onset: 0.015, age_power: 2, male_ratio: 6, cause: smoking, reviewed: 0.25, mortality: 0.01,
     diagnoses: {"303.9 305.0": 1}, drugs: {vitamin B complex: 0.6, lorazepam: 0.4}, orders: {liver enzymes: 0.4}}
  chronic pancreatitis:
    {onset: 0.008, age_power: 3, male_ratio: 2.5, cause: smoking, reviewed: 0.4,
     diagnoses: {"577.1 577.2": 1}, drugs: {pancreatin: 0.6, tramadol: 0.3}, orders: {lipase: 0.4}}
  peptic ulcer:
    {onset: 0.1, age_power: 2.5, cause: smoking, reviewed: 0.25,
     diagnoses: {"533.90 531.90 532.90 530.81": 1}, procedures: {"45.13": 0.05},
     drugs: {lansoprazole: 0.6, antacid: 0.5}}
  osteoarthritis:
    {onset: 0.14, age_power: 4.5, male_ratio: 0.6, reviewed: 0.35,
     diagnoses: {"715.9 715.3": 1}, drugs: {celecoxib: 0.5, diclofenac: 0.3}, orders: {physiotherapy: 0.3}}
  depression:
    {onset: 0.06, age_power: 2, male_ratio: 0.5, reviewed: 0.5,
     diagnoses: {"300.4 311 296.2": 1}, drugs: {sertraline: 0.7, alprazolam: 0.4}, orders: {psychotherapy: 0.4}}
  enlarged prostate:
    {onset: 0.1, age_power: 6, sex: male, reviewed: 0.5,
     diagnoses: {"600.0": 1}, drugs: {tamsulosin: 0.8}, orders: {prostate-specific antigen: 0.15}}
  uterine fibroids:
    {onset: 0.12, age_power: 2.5, sex: female, reviewed: 0.12,
     diagnoses: {"218": 1}, drugs: {tranexamic acid: 0.3}, orders: {pelvic ultrasound: 0.7}}
  benign neoplasm:
    {onset: 0.2, age_power: 2, reviewed: 0.08,
     diagnoses: {"211.3 216 214 215 211.5 212.3 239.2": 1}, orders: {histopathology: 0.3}}
  colorectal cancer:
    {onset: 0.02, age_power: 5, male_ratio: 1.3, reviewed: 0.5, mortality: 0.05, registry: 0.9,
     diagnoses: &colorectal {"153 154.1": 1}, orders: {carcinoembryonic antigen: 0.7},
     admission: {diagnoses: *colorectal, procedures: {"45.7": 0.8}, orders: {ward fee: 1, histopathology: 1}},
     treatment: {diagnoses: *colorectal, drugs: {fluorouracil: 0.7, ondansetron: 0.5}, orders: {blood count: 0.8}}}
  breast cancer:
    {onset: 0.04, age_power: 3.5, sex: female, reviewed: 0.5, mortality: 0.02, registry: 0.9,
     diagnoses: &breast {"174": 1}, drugs: {tamoxifen: 0.6}, orders: {mammography: 0.3},
     admission: {diagnoses: *breast, procedures: {"85.4": 0.8}, orders: {ward fee: 1, histopathology: 1}},
     treatment: {diagnoses: *breast, drugs: {docetaxel: 0.5, ondansetron: 0.5}, orders: {radiotherapy: 0.4}}}
  head and neck cancer:
    {onset: 0.01, age_power: 3.5, male_ratio: 5, cause: smoking, reviewed: 0.5, mortality: 0.06, registry: 0.9,
     diagnoses: &head {"145 141 147 161": 1}, orders: {nasopharyngoscopy: 0.5},
     admission: {diagnoses: *head, procedures: {"40.4": 0.6}, orders: {ward fee: 1, histopathology: 1}},
     treatment: {diagnoses: *head, drugs: {cisplatin: 0.5, ondansetron: 0.5}, orders: {radiotherapy: 0.7}}}

# Conditions that follow an episode of symptoms and tests. Rates are a year, at age 60, without risk factors.
#   incidence     episodes that end in the diagnosis      false_alarms  episodes that do not
#   risk_factors  rate ratios                             work_up       visits in the last one to three months
#   prodrome      the share of cases that have one, its mean length, and the complaints of its early and late months
outcomes:
  lung:
    incidence: 0.026
    false_alarms: 0.06
    age_power: 3
    male_ratio: 1.5
    risk_factors: {tobacco dependence: 3, COPD: 2.5, old tuberculosis: 2, asthma: 1.3, head and neck cancer: 3,
                   breast cancer: 1.5, colorectal cancer: 1.5}
    prodrome:
      share: 0.7
      months: 23
      early: {cough: 4, bronchitis: 3, chest pain: 1, breathlessness: 1, fatigue: 1}
      late: {cough: 2, pneumonia: 2, breathlessness: 2, haemoptysis: 1, chest pain: 1, weight loss: 1, anaemia: 0.5}
    work_up:
      diagnoses: {"793.11 786.6 518.89 511.9": 0.9, "235.7 239.1": 0.15}
      procedures: {"33.24 33.22 33.26": 0.3}
      orders: {chest CT: 0.6, chest X-ray: 0.5, sputum cytology: 0.4, carcinoembryonic antigen: 0.3}
    admission:
      diagnoses: {"162": 1, "197.2 198.5 198.3": 0.3}
      procedures: {"32.49 32.29": 0.3}
      drugs: {saline: 0.9, morphine: 0.3}
      orders: {ward fee: 1, histopathology: 0.9, chest CT: 0.7, bone scan: 0.5}
    treatment:
      diagnoses: {"162": 1, "V58.11": 0.5}
      drugs: {cisplatin: 0.5, gefitinib: 0.3, ondansetron: 0.5}
      orders: {blood count: 0.8, radiotherapy: 0.3}
    diagnoses: {"162": 1}
    drugs: {gefitinib: 0.3, morphine: 0.2}
    orders: {chest CT: 0.4}
    reviewed: 0.9
    mortality: 0.25
    registry: 0.9
  liver:
    incidence: 0.02
    false_alarms: 0.06
    age_power: 2.4
    male_ratio: 2
    risk_factors: {hepatitis B: 4, hepatitis C: 4, cirrhosis: 4, alcohol dependence: 2, diabetes: 1.6, fatty liver: 1.5,
                   colorectal cancer: 1.5, head and neck cancer: 2}
    prodrome:
      share: 0.7
      months: 23
      early: {abnormal liver tests: 4, fatigue: 2, dyspepsia: 2, abdominal pain: 1, itching: 1}
      late: {abnormal liver tests: 3, oedema: 2, low platelets: 1.5, abdominal pain: 1.5, weight loss: 1, anaemia: 1}
    work_up:
      diagnoses: {"573.8 789.1 793.6": 0.9, "235.3 239.0": 0.15}
      procedures: {"50.11 88.47": 0.25}
      orders: {abdominal CT: 0.6, alpha-fetoprotein: 0.7, abdominal ultrasound: 0.6, abdominal MRI: 0.2}
    admission:
      diagnoses: {"155": 1, "789.59 452": 0.2}
      procedures: {"50.22 50.94 99.25": 0.6}
      drugs: {saline: 0.9, doxorubicin: 0.4}
      orders: {ward fee: 1, histopathology: 0.5, abdominal CT: 0.7, prothrombin time: 0.8}
    treatment:
      diagnoses: {"155": 1}
      drugs: {sorafenib: 0.3, silymarin: 0.5, spironolactone: 0.3}
      orders: {liver enzymes: 0.8, alpha-fetoprotein: 0.5}
    diagnoses: {"155": 1}
    drugs: {silymarin: 0.4}
    orders: {alpha-fetoprotein: 0.7, abdominal ultrasound: 0.6}
    reviewed: 0.9
    mortality: 0.2
    registry: 0.9
  pancreatic:
    incidence: 0.023
    false_alarms: 0.06
    age_power: 2.7
    male_ratio: 1.3
    risk_factors: {chronic pancreatitis: 6, diabetes: 2, tobacco dependence: 1.8, alcohol dependence: 1.5,
                   peptic ulcer: 1.3, colorectal cancer: 1.8, breast cancer: 1.5}
    prodrome:
      share: 0.7
      months: 22
      early: {high glucose: 3, dyspepsia: 3, abdominal pain: 2, back pain: 1.5, fatigue: 0.5}
      late: {high glucose: 2, abdominal pain: 2, weight loss: 2, biliary colic: 1.5, back pain: 1, itching: 1}
    work_up:
      diagnoses: {"577.9 782.4 576.2 577.8": 0.9, "235.5 239.0": 0.15}
      procedures: {"51.10 52.11": 0.3}
      orders: {abdominal CT: 0.7, CA 19-9: 0.6, bilirubin: 0.5, abdominal MRI: 0.3}
    admission:
      diagnoses: {"157": 1, "197.7 576.2": 0.4}
      procedures: {"52.7 51.87": 0.5}
      drugs: {saline: 0.9, morphine: 0.5}
      orders: {ward fee: 1, histopathology: 0.8, abdominal CT: 0.7}
    treatment:
      diagnoses: {"157": 1, "V58.11": 0.5}
      drugs: {gemcitabine: 0.7, ondansetron: 0.5, morphine: 0.3}
      orders: {blood count: 0.8}
    diagnoses: {"157": 1}
    drugs: {pancreatin: 0.5, morphine: 0.4}
    orders: {CA 19-9: 0.6}
    reviewed: 0.9
    mortality: 0.35
    registry: 0.85
  heart_attack:
    incidence: 0.008
    false_alarms: 0.06
    age_power: 3
    male_ratio: 2.2
    risk_factors: {coronary disease: 3, diabetes: 2, hypertension: 1.7, hyperlipidaemia: 1.5, tobacco dependence: 2.2,
                   kidney disease: 2, gout: 1.2}
    prodrome:
      share: 0.5
      months: 20
      early: {chest pain: 4, palpitations: 2, dyspepsia: 1, fatigue: 1}
      late: {angina: 4, chest pain: 2, breathlessness: 2, oedema: 1}
    work_up:
      diagnoses: {"411.1 786.51 794.31": 0.9}
      drugs: {nitroglycerin: 0.6, aspirin: 0.6}
      orders: {electrocardiogram: 0.9, troponin: 0.5, echocardiogram: 0.3, exercise test: 0.3}
    admission:
      diagnoses: {"410.71 410.41 410.11 410.91": 1, "428.0": 0.2}
      procedures: {"36.06 00.66 37.22": 0.7}
      drugs: {heparin: 0.9, aspirin: 0.9, clopidogrel: 0.8}
      orders: {ward fee: 1, troponin: 1, electrocardiogram: 1}
    treatment:
      diagnoses: {"410.92 410.72": 0.7, "414.01": 0.6}
      drugs: {aspirin: 0.9, clopidogrel: 0.7}
    diagnoses: {"412": 1}
    drugs: {aspirin: 0.9, atorvastatin: 0.6, bisoprolol: 0.5}
    reviewed: 0.7
    mortality: 0.03
  stroke:
    incidence: 0.009
    false_alarms: 0.06
    age_power: 3.5
    male_ratio: 1.4
    risk_factors: {atrial fibrillation: 4, hypertension: 2.5, diabetes: 1.8, tobacco dependence: 1.8,
                   hyperlipidaemia: 1.2, kidney disease: 1.5, coronary disease: 1.4}
    prodrome:
      share: 0.5
      months: 20
      early: {dizziness: 4, headache: 2, palpitations: 1.5, numbness: 1.5}
      late: {transient ischaemia: 3, numbness: 3, dizziness: 2}
    work_up:
      diagnoses: {"435 437.1 433.10 784.5": 0.9}
      drugs: {aspirin: 0.6}
      orders: {head CT: 0.5, carotid ultrasound: 0.5, head MRI: 0.2}
    admission:
      diagnoses: {"434.91 434.11 434.01 433.11": 1, "342.9": 0.4}
      procedures: {"87.03 88.91": 0.7}
      drugs: {aspirin: 0.9, saline: 0.9, piracetam: 0.4}
      orders: {ward fee: 1, head CT: 0.9, physiotherapy: 0.6}
    treatment:
      diagnoses: {"434.91 434.11 434.01 433.11": 1}
      drugs: {aspirin: 0.8}
      orders: {physiotherapy: 0.7}
    diagnoses: {"438": 1}
    drugs: {aspirin: 0.8, clopidogrel: 0.2}
    orders: {physiotherapy: 0.3}
    reviewed: 0.7
    mortality: 0.04
