# A tag such as v0.2.0 makes a draft release with the wheels. A run that is started by hand only builds and tests them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        python: ["3.11", "3.12", "3.13", "3.14"]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: bin/build-wheel ${{ matrix.python }}
      - run: bin/check-wheel dist/*.whl
      - name: Install the servers that the tests do not fetch
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends \
            default-jdk-headless maven mariadb-client mariadb-server-core postgresql redis-server
      # Some tests need root or Debian's packages. Without CI=true they skip, and the log says why.
      - run: env -u CI bin/test --python ${{ matrix.python }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}-python${{ matrix.python }}
          path: dist/
          if-no-files-found: error

  release:
    if: github.event_name == 'push'
    needs: wheel
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: built
      - name: Collect the wheels and one source archive, which must have the tag's version
        run: |
          mkdir dist
          cp built/*/"tailrace-${GITHUB_REF_NAME#v}"-*.whl built/ubuntu-24.04-python3.11/*.tar.gz dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
