# shellcheck shell=bash

# find_results FOLDER: sets `files` to the reports, logs and JUnit files under it. The JUnit that
# ci/gate writes beside a report only repeats that.
find_results() {
  local file
  files=()
  while IFS= read -r -d '' file; do
    [[ $file == *.xml && (-e ${file%.xml}.json || -e ${file%.xml}.error) ]] || files+=("$file")
  done < <(find "$1" -type f \( -name '*.json' -o -name '*.log' -o -name '*.xml' \) -print0 | sort -z)
  ((${#files[@]})) || { echo "$1 holds no results: no job got as far as writing one." >&2; return 2; }
}
