#!/bin/sh
# Installs the Debian or Ubuntu packages that the named jobs still lack, and says which.
# Usage: make/setup.sh [build] [templates] [figures] [criterion] [test] [venv] [lint] [fuzz]
set -eu

missing=
need() { case " $missing " in *" $1 "*) ;; *) missing="$missing $1" ;; esac; }
program() { command -v "$1" >/dev/null 2>&1 || need "$2"; }
library() { pkg-config --exists "$1" 2>/dev/null || need "$2"; }
clang_with_openmp() {
    program clang clang
    echo '#include <omp.h>' | clang -E - >/dev/null 2>&1 || need libomp-dev
}
python_has() { python3 -c "import $1" 2>/dev/null || /usr/bin/python3 -c "import $1" 2>/dev/null; }

find_missing() {
    for job in "$@"; do
        case $job in
        build)
            compiler=${CC:-cc}
            program "${compiler%% *}" build-essential
            program pkg-config pkg-config
            library hdf5 libhdf5-dev
            library gsl libgsl-dev
            library jansson libjansson-dev
            library oniguruma libonig-dev
            library libutf8proc libutf8proc-dev
            library openblas libopenblas-openmp-dev
            library libxxhash libxxhash-dev
            library libzip libzip-dev
            library zlib zlib1g-dev
            library libcurl libcurl4-openssl-dev
            ;;
        templates) python_has jinja2 || need python3-jinja2 ;;
        figures)
            # With look-alikes of Times and Helvetica, which the venues ask for.
            command -v gnuplot >/dev/null || { need gnuplot-nox && need fonts-liberation; }
            ;;
        criterion) library criterion libcriterion-dev ;;
        test)
            program h5dump hdf5-tools
            program mpirun openmpi-bin
            kpsewhich booktabs.sty >/dev/null 2>&1 || need texlive-latex-recommended
            python_has 'h5py, pandas' || { need python3-h5py && need python3-pandas; }
            ;;
        lint)
            clang_with_openmp
            program clang-format clang-format
            program clang-tidy clang-tidy
            program shellcheck shellcheck
            ;;
        venv) python3 -c 'import ensurepip' 2>/dev/null || need python3-venv ;;
        fuzz)
            clang_with_openmp
            ls "$(clang -print-runtime-dir 2>/dev/null)"/libclang_rt.fuzzer* >/dev/null 2>&1 ||
                need libclang-rt-dev
            ;;
        *) echo "setup: unknown job '$job'" >&2 && exit 2 ;;
        esac
    done
}

give_up() {
    echo "setup: $1" >&2
    echo "setup: missing, by their Debian names:$missing" >&2
    echo "setup: without root, use environment.yml; see docs/install.md" >&2
    exit 1
}

find_missing "$@"
[ -n "$missing" ] || exit 0
command -v apt-get >/dev/null || give_up "this system has no apt-get"
as_root=
if [ "$(id -u)" != 0 ]; then
    command -v sudo >/dev/null || give_up "installing packages needs root, and there is no sudo"
    as_root=sudo
fi

echo "setup: installing with ${as_root:+sudo }apt-get:$missing"
apt() { $as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@"; }
apt update || echo "setup: could not refresh the package lists; trying those at hand" >&2
# shellcheck disable=SC2086 # one word for each package
apt install -y --no-install-recommends $missing >/dev/null || give_up "apt-get failed"

missing=
find_missing "$@"
[ -z "$missing" ] || give_up "the packages are installed but not found; check PATH and PKG_CONFIG_PATH"
echo "setup: done"
