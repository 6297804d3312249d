title: "CATCH-FM, Figure 5: pretraining on codes and on text"
note: A loss is for one token, which is a whole code in one model and part of a word in the others.
kind: pretraining
set:
  data.source: nhird
  cohort.design: catchfm_paper
vary:
  Model:
    Codes: {config: fm_160m}
    Text, from scratch: {config: pythia, model.pretrained: false, pretrain: {epochs: 1, flops: 1.0e+18}}
    Text, from Pythia: {config: pythia, pretrain: {epochs: 1, flops: 1.0e+18}}
