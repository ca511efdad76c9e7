#!/usr/bin/env bash
# Runs the deep scan's tests under other versions of glibc, by starting Python through their loaders.
# conda-forge's Python runs on all of them. This project's modules must not need a newer one.
set -euo pipefail
cd "$(dirname "$0")/../.."

version=$("$1" -c 'import sys; print(*sys.version_info[:2], sep=".")')
packages=$("$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
for glibc in ${GLIBCS:-2.34 2.39}; do
    prefix=$PWD/build/glibc-$glibc
    [ -d "$prefix" ] || micromamba create --yes --quiet --channel conda-forge --prefix "$prefix" \
        "python=$version" "sysroot_linux-64=$glibc" libstdcxx patchelf
    libraries=$prefix/x86_64-conda-linux-gnu/sysroot/lib64
    cp --remove-destination "$prefix/bin/python$version" "$prefix/bin/python-glibc"
    "$prefix/bin/patchelf" --set-interpreter "$libraries/ld-linux-x86-64.so.2" \
        --force-rpath --set-rpath "$libraries:$prefix/lib" "$prefix/bin/python-glibc"
    "$prefix/bin/python-glibc" -c 'import os; print(os.confstr("CS_GNU_LIBC_VERSION"))'
    PYTHONPATH=$PWD:$packages "$prefix/bin/python-glibc" -m pytest -q -k "not Arrow" \
        tests/native/test_books.py tests/native/test_deep_scan.py
done
