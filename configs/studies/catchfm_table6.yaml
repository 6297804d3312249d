title: "CATCH-FM, Table 6: pretraining, architecture, and codes against text"
set:
  data.source: nhird
  cohort.design: catchfm_paper
  cohort.task: pancreatic
vary:
  Variation:
    Codes: {config: fm_160m}
    Codes, age and sex only: {config: fm_160m, model.demographics_only: true, pretrain.max_steps: 0}
    Codes, no pretraining: {config: fm_160m, pretrain.max_steps: 0}
    Codes, a position for each token: {config: fm_160m, model.positions: token}
    Codes, no time tokens: {config: fm_160m, model.gap_tokens: false}
    Text, age and sex only: {config: pythia, model.demographics_only: true, pretrain.max_steps: 0}
    Text, no pretraining: {config: pythia, model.pretrained: false, pretrain.max_steps: 0}
    Text, Pythia fine-tuned: {config: pythia, pretrain.max_steps: 0}
    Text, pretrained from scratch: {config: pythia, model.pretrained: false, pretrain: {epochs: 1, flops: 1.0e+18}}
    Text, Pythia pretrained further: {config: pythia, pretrain: {epochs: 1, flops: 1.0e+18}}
rows: design
metrics: [auprc, specificity, sensitivity]
