# Set-up without root; see docs/install.md.
name: specsim
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc=12 # every CUDA 12 and 13 takes it as its host compiler
  - gxx=12
  - make
  - pkg-config
  - hdf5=*=nompi*
  - gsl
  - jansson
  - oniguruma
  - libutf8proc
  - openblas=*=openmp*
  - xxhash
  - libzip
  - zlib
  - libcurl
  - jinja2>=3.1.6
  - gnuplot
