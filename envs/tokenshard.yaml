# For `--sdm conda`. The workflow adds a `pip` section that builds the very tokenshard that is
# running, with the libraries of constraints.txt: conda-forge lags behind the versions that we need.
channels:
  - conda-forge
dependencies:
  - python=3.11 # First, since it is replaced by the version that is running.
  - pip
  - c-compiler
  - make
