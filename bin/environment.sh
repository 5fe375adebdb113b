# Sourced by the scripts beside it, with $root set to the clone. Writes nothing to standard output.
venv=$root/.venv
python_versions=(3.11 3.12 3.13 3.14) # each has a wheel

fail() {
  printf 'error: %s\n' "$1" >&2
  exit 1
}

# Changes whenever an editable install would go stale. A virtual environment cannot move, so its place counts too.
fingerprint() {
  (
    cd "$root"
    echo "$root"
    cksum pyproject.toml setup.cfg setup.py
    find protocol actors \( -name '*.pyx' -o -name '*.px[id]' -o -name '*.h' -o -name '*.hpp' \) -exec cksum {} + | LC_ALL=C sort
  ) | cksum
}

find_python() {
  local name names=(python3 python3.14 python3.13 python3.12 python3.11 python)
  [[ -z ${PYTHON:-} ]] || names=("$PYTHON")
  for name in "${names[@]}"; do
    if "$name" -Ic 'import sys; sys.exit(sys.version_info < (3, 11))' >/dev/null 2>&1; then
      echo "$name"
      return
    fi
  done
  fail "Tailrace needs Python 3.11 or later, and found none. Install it, or name it: PYTHON=/path/to/python3"
}

# from_conda_forge NAME PROGRAM PACKAGE...: fetches the packages once, as the demo does its server, and prints PROGRAM's path.
from_conda_forge() {
  local python
  python=$(find_python) || exit 1
  "$python" -I - "$root" "$@" <<'END'
import sys

root, name, program, *packages = sys.argv[1:]
sys.path.insert(0, root)
import tailrace

tailrace.__path__.append(root)  # Nothing is installed yet, and `protocol` lies beside the package.
from tailrace.demo.programs import NoServerError, fetch_packages

try:
    print(fetch_packages(name, tuple(packages), program, lambda text: print(text, file=sys.stderr)))
except NoServerError as error:
    sys.exit(f"error: cannot fetch {packages[0]} from conda-forge: {error}")
END
}

version_of() {
  "$1" -Ic 'import sys; print(*sys.version_info[:2], sep=".")'
}

check_version() {
  [[ " ${python_versions[*]} " == *" $1 "* ]] || fail "'$1' is not one of the Python versions ${python_versions[*]}."
}

# conda_python VERSION: prints the path of conda-forge's Python of that version, with the GIL.
conda_python() {
  check_version "$1"
  from_conda_forge "python${1/./}" bin/python "python=$1" "python_abi $1.* *_cp${1/./}" pip
}

# Prints the path of a C++ compiler that links against glibc 2.17, whatever this machine has.
manylinux_compiler() {
  local machine platform
  machine=$(uname -m)
  case $(uname -s)-$machine in
    Linux-x86_64) platform=linux-64 ;;
    Linux-aarch64) platform=linux-aarch64 ;;
    *) fail "wheels are built only on Linux, for x86_64 or aarch64. Install from the clone instead: pip install ." ;;
  esac
  from_conda_forge gcc16-glibc217 "bin/$machine-conda-linux-gnu-g++" "gxx_impl_$platform=16" "sysroot_$platform=2.17"
}

check_compiler() {
  local compiler=${CXX:-c++}
  command -v "${compiler%% *}" >/dev/null ||
    fail "Tailrace compiles its core on install and found no C++ compiler ($compiler). Install one (Debian, Ubuntu: apt install g++; Fedora: dnf install gcc-c++; macOS: xcode-select --install), or set CXX."
  "$1" -Ic 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' ||
    fail "Python's header files are missing. Install them (Debian, Ubuntu: apt install python3-dev; Fedora: dnf install python3-devel)."
}

is_fresh() {
  [[ -x $venv/bin/python && -f $venv/installed$1 && $(<"$venv/installed$1") == "$2" ]]
}

install_project() {
  local python
  python=$(find_python) || exit 1
  check_compiler "$python"
  mkdir -p "$venv" || fail "cannot write to $root. Clone it where you can, or install it with pip."
  if command -v flock >/dev/null; then
    exec 9>"$venv/lock"
    flock 9
    if is_fresh "$1" "$2"; then return; fi
  fi
  echo "Installing Tailrace into $venv and compiling its core (once; a minute or so)." >&2
  rm -f "$venv"/installed*
  if ! "$venv/bin/python" -Im pip --version >/dev/null 2>&1; then
    rm -f "$venv"/bin/python*
    "$python" -Im venv "$venv" || fail "could not make a virtual environment (Debian, Ubuntu: apt install python3-venv)."
  fi
  # With ccache, a module whose C++ has not changed is not compiled again, in this clone or any other.
  [[ ! -d /usr/lib/ccache ]] || PATH=/usr/lib/ccache:$PATH
  (cd "$root" && "$venv/bin/python" -Pm pip install --quiet --disable-pip-version-check --editable ".${1:+[$1]}") ||
    fail "the install failed; pip's reasons are above. To start afresh, delete $venv."
  # As pip does for an ordinary install. Under PYTHONDONTWRITEBYTECODE, each process would compile its modules anew.
  "$venv/bin/python" -Im compileall -q "$root"/{actors,protocol,tailrace} || true
  echo "$2" | tee "$venv/installed" >"$venv/installed$1"
}

# prepare [EXTRA]: leaves an up-to-date editable install in $venv.
prepare() {
  local wanted
  wanted=$(fingerprint)
  is_fresh "${1:-}" "$wanted" || (install_project "${1:-}" "$wanted") </dev/null >&2 || exit 1
}
