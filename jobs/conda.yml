# The compiler and libraries from conda-forge: micromamba create -f jobs/conda.yml. See doc/install.md.
name: mfp
channels: [conda-forge, nodefaults]
dependencies:
  - gcc>=16
  - cmake>=4.4
  - make
  - pkg-config
  - openmpi>=5.0
  - petsc>=3.26=real*
  - sundials>=7.9
  - hdf5>=2.2=mpi_openmpi*
  - libblas=*=*openblas
  - openblas
  - libxsmm>=2 # x86-64 only: leave it out on Arm
  - jansson
  - libarchive
  - libutf8proc
  - xxhash
  - zlib
  - cmocka
