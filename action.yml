name: ulpgate
description: Gates GPU kernels on their numerics, and keeps their history. docs/ci.md has the whole workflow.

inputs:
  command:
    description: gate, review or nightly, as the scripts of those names in ci/; or alerts, which fails while one is open
    default: gate
  options:
    description: For that script, such as "--device sim --arch sm_90". It is split at blanks.
    default: ""
  wheel:
    description: The wheel to install, as a path or an address. By default, that of this action's own release.
    default: ""
  token:
    description: One that can read the releases of a private copy of ulpgate.
    default: ${{ github.token }}
  bisect-runs:
    description: How many runs `nightly` may spend on bisecting new alerts.
    default: "0"

runs:
  using: composite
  steps:
    - name: Install ulpgate
      shell: bash
      env:
        WHEEL: ${{ inputs.wheel }}
        TOKEN: ${{ inputs.token }}
        REPOSITORY: ${{ github.action_repository }}
        TAG: ${{ github.action_ref }}
      run: |
        folder=$RUNNER_TEMP/ulpgate
        python3 -m venv "$folder"
        if [[ -z $WHEEL ]]; then
          version=$(python3 -c 'import sys; print("cp%d%d" % sys.version_info[:2])')
          GH_TOKEN=$TOKEN gh release download "$TAG" --repo "$REPOSITORY" --dir "$folder" --clobber \
            --pattern "ulpgate-*-$version-*$(uname -m).whl"
          WHEEL=$(echo "$folder"/ulpgate-*.whl)
        fi
        [[ $WHEEL == *://* ]] || WHEEL=file://$(realpath "$WHEEL")
        "$folder/bin/pip" install --quiet "ulpgate[cuda] @ $WHEEL"

    - name: Run ulpgate
      shell: bash
      env:
        COMMAND: ${{ inputs.command }}
        OPTIONS: ${{ inputs.options }}
        BISECT_RUNS: ${{ inputs.bisect-runs }}
        COMMENT_TOKEN: ${{ inputs.command == 'review' && github.token || '' }}
      run: |
        export ULPGATE=$RUNNER_TEMP/ulpgate/bin/ulpgate
        read -ra options <<<"$OPTIONS"
        case $COMMAND in
          gate | review) "$GITHUB_ACTION_PATH/ci/$COMMAND" results "${options[@]}" ;;
          nightly) "$GITHUB_ACTION_PATH/ci/nightly" results site "${options[@]}" ;;
          alerts) "$GITHUB_ACTION_PATH/ci/history" gate "${options[@]}" ;;
          *) echo "The command is gate, review, nightly or alerts."; exit 2 ;;
        esac
