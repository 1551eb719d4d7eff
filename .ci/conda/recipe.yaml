context:
  version: "0.1.0"

package:
  name: treecore
  version: ${{ version }}

source:
  path: ../..

build:
  number: 0
  script: python -m pip install . --no-deps --no-build-isolation

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ stdlib('c') }}
    - ninja
    - pkg-config
  host:
    - python
    - pip
    - meson-python >=0.18
    - cython >=3.1
    - if: linux
      then: libgomp
    - if: osx
      then: llvm-openmp
  run:
    - python
    - numpy >=2.0
    - scipy >=1.13.1
    - scikit-learn >=1.6
    - narwhals >=2.0
    - threadpoolctl >=3.5
    - joblib >=1.4
    - tqdm >=4.66
    - if: linux
      then: libgomp

tests:
  - python:
      imports: [treecore]
      pip_check: true
  - script:
      - python -c "import treecore; assert treecore.__version__ == '${{ version }}'"
      - python -c "from treecore._ext._runtime import OPENMP_VERSION; assert OPENMP_VERSION"
      - python docs/examples/tour.py
    requirements:
      run: [matplotlib-base]
    files:
      source: [docs/examples/tour.py]

about:
  summary: Fast, exact tree models for research, behind scikit-learn's API
  license: BSD-3-Clause
  license_file: LICENSE
