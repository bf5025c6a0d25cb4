# shellcheck shell=bash
# What the scripts share: installing what is missing, and building. All talk goes to stderr.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${ULPGATE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ulpgate}

build_packages=(
  g++ cmake ninja-build ccache pkg-config libboost-dev libboost-program-options-dev libeigen3-dev
  libfmt-dev libhdf5-dev liblz4-dev libopenblas-dev libpugixml-dev
  libre2-dev libsqlite3-dev libtbb-dev libxxhash-dev libyaml-cpp-dev libzip-dev libzstd-dev
  nlohmann-json3-dev zlib1g-dev git libjs-chart.js
)
test_packages=(git-lfs libgmock-dev libgtest-dev libmpfr-dev)

# NVIDIA's own wheels, for machines with no CUDA compiler.
cuda_wheels=(
  nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-nvvm==13.0.88
  nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85
)

say() { printf 'ulpgate: %s\n' "$*" >&2; }

die() {
  say "$*"
  exit 2
}

is_debian() { command -v apt-get >/dev/null && command -v dpkg-query >/dev/null; }

# Installs those of the named Debian packages that are missing. Elsewhere it does nothing, and
# `build` lists them if CMake misses one.
need_packages() {
  is_debian || return 0
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing with apt-get: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying the old lists"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" </dev/null >&2 ||
    die "could not install: ${missing[*]}"
}

# need_python_tools FOLDER REQUIREMENT...: a virtual environment that holds these.
need_python_tools() {
  local folder=$1
  shift
  grep -qsxF -- "$*" "$folder/.installed" && return 0
  say "installing with pip, into $folder: $*"
  if [[ ! -x $folder/bin/python ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3 python3-venv
    python3 -m venv "$folder" >&2 || die "this needs python3 with its venv module"
  fi
  "$folder/bin/python" -m pip install --quiet "$@" </dev/null >&2 || die "could not install: $*"
  printf '\n%s\n' "$*" >>"$folder/.installed"
}

# Sets `python` to an interpreter that can build and test the package, and `with_python` to the CMake
# options for it. It has PyTorch too if micromamba is here, since conda-forge's comes without
# gigabytes of CUDA libraries.
need_python() {
  python=$cache/python-full/bin/python
  if [[ ! -x $python ]] && command -v micromamba >/dev/null; then
    say "installing with micromamba, into $cache/python-full: python pytorch-cpu"
    micromamba create --quiet --yes --prefix "$cache/python-full" --channel conda-forge \
      python=3.12 pip pytorch-cpu >&2 || die "could not install PyTorch"
  fi
  [[ -x $python ]] || need_packages python3-dev
  need_python_tools "$cache/python-full" ml_dtypes nanobind numpy pytest pytest-xdist
  # shellcheck disable=SC2034 # for the scripts that call this
  with_python=(-DULPGATE_PYTHON=ON "-DPython_EXECUTABLE=$python")
}

# Sets `nvcc` to a compiler from CUDA 12 or later, and installs the pinned one if there is none,
# or if ULPGATE_PINNED_NVCC is set.
need_nvcc() {
  for nvcc in "${CUDACXX:-}" "$(command -v nvcc)" "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc"; do
    [[ -z ${ULPGATE_PINNED_NVCC:-} ]] || break
    [[ -x $nvcc && $("$nvcc" --version) =~ release\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 12)) &&
      return 0
  done
  need_python_tools "$cache/cuda" "${cuda_wheels[@]}"
  local toolkit=("$cache"/cuda/lib/python*/site-packages/nvidia/cu13)
  # The wheels lack the two links that nvcc needs in order to link.
  ln -sfn libcudart.so.13 "${toolkit[0]}/lib/libcudart.so"
  ln -sfn lib "${toolkit[0]}/lib64"
  nvcc=${toolkit[0]}/bin/nvcc
}

# configure FOLDER [CMAKE_OPTION...], unless it has been with these options.
configure() {
  local folder=$1 log options=()
  shift
  need_packages "${build_packages[@]}"
  need_nvcc
  options=("-DULPGATE_NVCC=$nvcc" "$@")
  local option is_current=yes
  for option in "${options[@]}"; do
    grep -qsxF -- "$option" "$folder/.options" || is_current=no
  done
  [[ $is_current == yes ]] && return 0
  if [[ ! -f $folder/CMakeCache.txt ]]; then
    command -v ninja >/dev/null && options+=(-GNinja)
    command -v ccache >/dev/null && options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache)
  fi
  if ! log=$(cmake -S "$root" -B "$folder" "${options[@]}" 2>&1); then
    printf '%s\n' "$log" >&2
    is_debian || say "install your system's equivalents of: ${build_packages[*]};" \
      "and for the tests: ${test_packages[*]}"
    die "CMake could not configure the build"
  fi
  printf '%s\n' "${options[@]}" >"$folder/.options"
}

# build FOLDER TARGET [CMAKE_OPTION...]. Silent when there is nothing to do.
build() {
  local folder=$1 target=$2
  shift 2
  mkdir -p "$folder" || die "cannot make $folder"
  (
    # Two commands that start at once must not both build.
    command -v flock >/dev/null && flock 9
    configure "$folder" "$@"
    export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
    # A dry run stops at CMake's search for new files. So that is done first, and then left out by
    # giving the manifest under its full path.
    if [[ -f $folder/build.ninja ]] && ninja -C "$folder" build.ninja >/dev/null &&
      [[ $(ninja -C "$folder" -f "$folder/build.ninja" -n "$target") == *"no work to do"* ]]; then
      exit 0
    fi
    say "building in $folder"
    cmake --build "$folder" --target "$target" --parallel "$(nproc)" </dev/null >&2 ||
      die "the build failed"
  ) 9>"$folder/.lock" || exit 2
}
