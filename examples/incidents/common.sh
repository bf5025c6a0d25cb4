# shellcheck shell=bash
# Builds what the incidents need, puts `ulpgate` and a `python` with PyTorch on the path, and moves to
# a scratch folder that holds a copy of the incident's files.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
# shellcheck source=scripts/lib/common.sh
source "$here/../../../scripts/lib/common.sh"

need_python
need_python_tools "$cache/python-full" torch
build "$root/build" _core "${with_python[@]}"
build "$root/build" ulpgate
export PATH=$root/build/bin:${python%/*}:$PATH PYTHONPATH=$root/build/python

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -R "$here"/. "$scratch"
cd "$scratch"

# expect STATUS COMMAND...: shows the command, runs it, and stops if it ends otherwise.
expect() {
  local wanted=$1 status=0 word
  shift
  printf '\n$'
  for word in "$@"; do
    if [[ $word == *[\ \$]* ]]; then printf " '%s'" "$word"; else printf ' %s' "$word"; fi
  done
  printf '\n'
  "$@" || status=$?
  ((status == wanted)) || die "that exited with status $status, and should with $wanted"
}
