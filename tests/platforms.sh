#!/usr/bin/env bash
# Runs the compiler, jit and training tests on emulated AArch64 Linux, and on Windows under Wine.
#
#     tests/platforms.sh [aarch64 | windows] [other arguments for pytest]
#
# It needs Debian 12 on x86-64, and micromamba for Windows' Python. It installs QEMU and Wine if
# they are missing, and keeps the rest in ~/.cache/minigrad: delete that to start afresh.
set -euo pipefail
cd "$(dirname "$0")/.."
cache=${XDG_CACHE_HOME:-$HOME/.cache}/minigrad
packages=(numpy llvmlite safetensors tqdm pytest pytest-xdist hypothesis pandas polars scipy scikit-learn statsmodels mpmath)

need() { # a command, then the Debian packages that give it
    command -v "$1" >/dev/null && return
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq -y --no-install-recommends "${@:2}"
}

add_wheels() { # a folder, a version of Python, then more arguments for pip
    python3 -m pip install -q --no-compile --only-binary :all: --no-warn-conflicts \
        --target "$1" --python-version "$2" "${@:3}" "${packages[@]}"
}

install_aarch64() {
    # apt gets a state of its own, so that the system's architectures stay as they are.
    local state=$home/apt root=$home/root
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state")
    mkdir -p "$state"/{lists,archives}/partial && touch "$state/status"
    "${apt[@]}" update
    "${apt[@]}" install -y --download-only --no-install-recommends python3.11 libstdc++6
    for package in "$state"/archives/*.deb; do dpkg -x "$package" "$root"; done
    rm -r "$state"
    add_wheels "$root/usr/lib/python3/dist-packages" 3.11 \
        --platform=manylinux{_2_34,_2_28,_2_27,_2_26,_2_24,2014}_aarch64
    # With -0 this script is `sys.executable`, so the tests' subprocesses are emulated too.
    cat >"$root/usr/bin/python" <<END
#!/bin/sh
exec qemu-aarch64-static -cpu neoverse-n1 -L "$root" -0 "\$0" "$root/usr/bin/python3.11" "\$@"
END
    chmod +x "$root/usr/bin/python"
}

install_windows() {
    micromamba create -q -y -p "$home/python" -c conda-forge --platform win-64 python=3.12
    local site=$home/python/Lib/site-packages
    # pip chooses dependencies for the system that it runs on, so Windows' own are named here.
    add_wheels "$site" 3.12 --platform=win_amd64 colorama tzdata
    cat >"$site/sitecustomize.py" <<END
import platform

def no_wmi(*args):
    raise OSError("Wine lacks WMI")

platform._wmi_query = no_wmi
END
    wine winecfg -v win10
    # Rust code, such as Polars, takes random bytes from a library that Wine 8 lacks. This one
    # only forwards the call to an older function with the same arguments.
    need x86_64-w64-mingw32-ld binutils-mingw-w64-x86-64
    printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$home/forward.def"
    x86_64-w64-mingw32-ld --shared --entry 0 "$home/forward.def" \
        -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"
}

aarch64() {
    need qemu-aarch64-static qemu-user-static
    install_once aarch64
    # The process's memory includes QEMU's translations, which grow with each compiled function.
    "$home/root/usr/bin/python" -m pytest "$@" \
        --deselect tests/jit/test_lifetime.py::test_memory_is_flat
}

windows() {
    need wine wine wine64
    # Wine's own C runtime lacks functions that NumPy calls, so Microsoft's is preferred.
    export WINEPREFIX=$cache/windows/wine WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b"
    install_once windows
    # Under Wine, Python starts only if its standard streams are pipes or a terminal.
    true | wine "$home/python/python.exe" -m pytest "$@" 2>&1 | cat
}

install_once() { # and again when the list of packages changes
    home=$cache/$1
    if [ "$(cat "$home/installed" 2>/dev/null)" != "${packages[*]}" ]; then
        rm -rf "$home" && mkdir -p "$home"
        "install_$1"
        echo "${packages[*]}" >"$home/installed"
    fi
}

unset PYTHONPATH PYTHONDONTWRITEBYTECODE # compiling to bytecode is slow under emulation
case ${1-} in
aarch64 | windows)
    platform=$1 && shift
    # The Dask example needs packages that are not installed here.
    [ $# -gt 0 ] || set -- -n auto tests/compiler tests/jit tests/training \
        --ignore tests/training/test_dask.py
    echo "== $platform"
    "$platform" -q -p no:cacheprovider "$@"
    ;;
*)
    status=0
    for platform in aarch64 windows; do tests/platforms.sh "$platform" "$@" || status=1; done
    exit $status
    ;;
esac
