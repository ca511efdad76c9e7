#!/usr/bin/env bash
# Test the project as users have it: installed, away from the checkout, on one stack.
#
#   test-on.sh STACK [MAKE ARGUMENTS]        run the stack's suites, or those in SUITES="..."
#   test-on.sh STACK -- PYTHON ARGUMENTS     run its Python instead
#
# Environments stay in build/stacks/. Other Pythons and older torch come from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/../.."

stack=$1
shift
version=3.11 conda="" pins="" suites="" source=wheel
colab_pins="ipython==7.34.0 ipykernel==6.17.1 ipywidgets==7.7.1 anywidget==0.9.21 numpy==2.1.3
    jupyter_client==7.4.9 traitlets==5.7.1 pandas==2.2.3 polars==1.35.2 pyarrow==18.1.0 jax==0.7.2"
case $stack in
3.*) version=$stack ;;
wheel | sdist | git) source=$stack pins=jupyterlab suites="installed plugin cli" ;;
oldest)
    pins="numpy==1.26.0 pandas==2.0.0 ipython==8.0.0 ipykernel==6.29.0 nbclient==0.10.0
        anywidget==0.9.13 psutil==5.9.0"
    ;;
colab) version=3.13 conda="pytorch=2.10.0=cpu_generic* numpy=2.1.3" pins=$colab_pins ;;
torch-*)
    conda="pytorch=${stack#torch-}=cpu_* numpy" suites="pytorch scenarios threads"
    [[ $stack != torch-2.14* ]] || version=3.13
    ;;
portable)
    # As it is built on macOS and Windows. This one is not worth optimising.
    version=3.14
    export TENSORSCOPE_PORTABLE=1 CFLAGS="-O0 -g0" CXXFLAGS="-O0 -g0"
    ;;
*) echo "There is no stack named $stack." >&2 && exit 2 ;;
esac

home=$PWD/build/stacks
export PIP_ROOT_USER_ACTION=ignore
install() { "$1/bin/python" -m pip install --quiet --no-warn-script-location "${@:2}"; }
from_conda() { (set -f && micromamba create --yes --quiet --channel conda-forge --prefix $*); }

python=python$version
if ! "$python" -c "" 2>/dev/null; then
    python=$home/python-$version/bin/python
    [ -x "$python" ] || from_conda "$home/python-$version" "python=$version"
fi

environment=$home/$stack
if [ ! -x "$environment/bin/python" ]; then
    if [ -n "$conda" ]; then
        from_conda "$environment" "python=$version" pip "$conda"
    else
        "$python" -m venv "$environment"
    fi
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if [ "$source" = git ]; then
    project=git+file://$PWD
else
    # Without isolation, so that what has been compiled for this Python is not compiled again.
    builder=$home/builder-$version
    [ -x "$builder/bin/python" ] || "$python" -m venv "$builder"
    "$python" -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))
        ['build-system']['requires'], 'build', sep='\n')" >"$work/requirements.txt"
    install "$builder" --requirement "$work/requirements.txt"
    "$builder/bin/python" -m build --no-isolation "--$source" --outdir "$work/dist" \
        >"$work/build.log" 2>&1 || { cat "$work/build.log" && exit 1; }
    project=file://$(echo "$work"/dist/*)
fi
"$environment/bin/python" -m pip uninstall --quiet --yes jupyter-tensorscope 2>/dev/null
# shellcheck disable=SC2086
install "$environment" --no-cache-dir "jupyter-tensorscope[test-core] @ $project" $pins

# Everything but the package itself, so that only the installed one can be imported.
git ls-files -z --cached --others --exclude-standard -- . ':!tensorscope' |
    tar -c --null --ignore-failed-read -T - | tar -x -C "$work"
cd "$work"
if [ "${1-}" = -- ]; then
    "$environment/bin/python" "${@:2}"
else
    make --no-print-directory suites VENV="$environment" ${suites:+"SUITES=$suites"} "$@"
fi
