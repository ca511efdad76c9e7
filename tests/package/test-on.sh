#!/usr/bin/env bash
# Run the core tests in a copy of the checkout, on another Python or another build.
#
#   test-on.sh 3.13 | oldest | portable [MAKE ARGUMENTS]
#
# A Python that is not on the PATH comes from conda-forge, through micromamba.
set -euo pipefail
cd "$(dirname "$0")/../.."

name=$1
shift
version=$name
case $name in
oldest)
    version=3.11
    pins="numpy==1.26.0 pandas==2.0.0 ipython==8.0.0 ipykernel==6.29.0 nbclient==0.10.0
          anywidget==0.9.13 psutil==5.9.0"
    ;;
portable)
    # As it is built on macOS and Windows. This one is not worth optimising.
    version=3.14
    export TENSORSCOPE_PORTABLE=1 CFLAGS="-O0 -g0" CXXFLAGS="-O0 -g0"
    ;;
esac

# Outside the checkout, whose settings pytest would otherwise find too.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
git ls-files -z --cached --others --exclude-standard | tar -c --null -T - | tar -x -C "$copy"
# What Cython has generated serves every interpreter. Copy it first: in CI, a build that starts
# beside this script is soon writing there.
mkdir "$copy/build"
find build -maxdepth 1 -name 'cython-*' -exec cp -a {} "$copy/build" \; 2>/dev/null || true

python=python$version
if ! "$python" -c "" 2>/dev/null; then
    prefix=$PWD/build/python-$version
    python=$prefix/bin/python
    [ -x "$python" ] ||
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "python=$version"
fi

"$python" -m venv "$copy/.venv"
# shellcheck disable=SC2086
[ -z "${pins-}" ] || "$copy/.venv/bin/python" -m pip install --quiet $pins
TENSORSCOPE_FRONT_END=0 make --no-print-directory -C "$copy" test-core VENV=.venv "$@"
