name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  debian:
    name: Linters and tests on Debian
    runs-on: ubuntu-24.04
    # .ci/run installs Debian's packages. On Ubuntu, chromium is only a snap.
    container:
      image: python:3.11-bookworm
      options: --init --shm-size 2g
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: .ci/run

  slow:
    name: Slow tests, and the oldest dependencies
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11" # MediaPipe has wheels only for 3.11 and 3.12.
      - name: Install ffmpeg, and the libraries that MediaPipe loads
        run: sudo apt-get update -qq && sudo apt-get install -y -qq ffmpeg libgl1 libglib2.0-0
      - run: python run.py slow --expected-skips=.ci/expected-skips
      - run: python run.py oldest -n auto --dist loadfile

  platforms:
    name: Tests on ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: macos-15, python: "3.13" }
          - { os: windows-2025, python: "3.12" }
          - { os: ubuntu-24.04-arm, python: "3.13" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      # Tests skip here if they need Linux, or a program that the runner does not have.
      - run: python run.py test
