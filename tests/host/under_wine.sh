#!/usr/bin/env bash
# Runs the host's scripted tests on Windows Python under Wine. It is not part of CI.
# Needs wine, wine64 and gcc-mingw-w64-x86-64 from Debian, micromamba, and a Python with pip.
# Arguments go to pytest. What it installs is kept in $WOODSHED_WINE for the next time.
set -euo pipefail
cd "$(dirname "$0")/../.."

home=${WOODSHED_WINE:-${TMPDIR:-/tmp}/woodshed-wine}
python=$home/python
export WINEPREFIX=$home/prefix WINEDEBUG=-all LC_ALL=C.UTF-8

if [ ! -e "$home/ready" ]; then
    micromamba create --yes --quiet --prefix "$python" --platform win-64 --channel conda-forge python=3.11
    python3 -m pip install --quiet --no-compile --upgrade --no-warn-conflicts --target "$python/Lib/site-packages" \
        --platform win_amd64 --python-version 3.11 --only-binary :all: \
        pydantic chardet psutil filelock pytest pytest-timeout hypothesis colorama wakepy \
        rich platformdirs jinja2 starlette uvicorn httpx

    # pydantic-core takes its random numbers from a library that Wine 8 lacks.
    x86_64-w64-mingw32-gcc -shared -x c - -o "$python/bcryptprimitives.dll" -ladvapi32 <<'C'
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return RtlGenRandom(data, (ULONG)size); }
C
    wineboot --init
    wine winecfg -v win10
    touch "$home/ready"
fi

for folder in schemas host_adapter trainer_cli; do echo "Z:$PWD/$folder"; done >"$python/Lib/site-packages/woodshed.pth"
export WINEPATH="Z:$python;Z:$python/Library/bin" PYTHONUNBUFFERED=1 PYTHONIOENCODING=cp1252:backslashreplace
# Tests that need a real trainer or a scan are left out, since Wine 8 can't load numpy.
# Windows Python under Wine needs pipes, not files or a closed stdin, for its standard streams.
: | wine "$python/python.exe" -m pytest -p no:cacheprovider tests/host/guard tests/host/jobs tests/schemas/display \
    tests/host/studio/test_access.py tests/host/cli/test_training.py tests/host/cli/test_commands.py \
    --deselect tests/host/studio/test_access.py::test_a_setting_cannot_reach_outside_the_limits \
    --ignore tests/host/jobs/test_real_trainer.py --ignore tests/host/jobs/test_chaos.py \
    --ignore tests/host/jobs/test_hub_files.py --ignore tests/host/jobs/test_in_place.py "$@" 2>&1 | cat
