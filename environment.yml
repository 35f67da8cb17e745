# Set-up without root; see docs/install.md.
name: specsim
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - make
  - pkg-config
  - hdf5=*=nompi*
  - gsl
  - jansson
  - oniguruma
  - libutf8proc
  - openblas=*=openmp*
  - xxhash
  - zlib
  - gnuplot
