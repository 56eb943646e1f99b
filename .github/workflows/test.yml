name: test

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    # The suite's client programs and pyverbs tests are those of Debian 12. The tests make
    # network namespaces, which takes a privileged container.
    container:
      image: debian:12
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - run: scripts/install-packages build
      - run: make test
