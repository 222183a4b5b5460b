#!/bin/sh
# Pins what the image installs. Needs uv. Run it when pyproject.toml's dependencies change;
# with --upgrade it also moves every pin to the newest release.
set -eu
cd "$(dirname "$0")"

lock() {
    uv pip compile --quiet --python-version 3.11 --python-platform x86_64-manylinux_2_36 \
        --only-binary :all: --generate-hashes --no-annotate \
        --custom-compile-command deploy/image/lock.sh "$@"
}

echo hatchling | lock - --output-file build.lock "$@"
lock ../../pyproject.toml --extra heic --output-file service.lock "$@"
lock ../../pyproject.toml --extra heic --extra trainer --constraint service.lock \
    --output-file trainer.lock "$@"
