base: pythia
