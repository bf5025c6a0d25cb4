# Include this in .gitlab-ci.yml, and put the project's kernels in ulpgate.yaml.
#
# Give these variables in that file, where a fork's pipeline gets them too:
#   ULPGATE_WHEEL    the address of the wheel
#   ULPGATE_SOURCE   the address of ulpgate's repository, for its scripts, and ULPGATE_REF its tag
# And these access tokens, as masked variables of the project:
#   ULPGATE_PUSH_TOKEN      with the scope write_repository. Make it protected too.
#   ULPGATE_COMMENT_TOKEN   with the scope api and the role Reporter, since merge requests can read it
# The history is added to by a scheduled pipeline. For GPU runners, extend .ulpgate-gate with their tags.

.ulpgate:
  image: python:3.12-bookworm
  variables:
    STEPS: check golden bench
    ULPGATE: /tmp/ulpgate-tools/bin/ulpgate
  before_script:
    - python3 -m venv /tmp/ulpgate-tools
    - /tmp/ulpgate-tools/bin/pip install --quiet "ulpgate[cuda] @ $ULPGATE_WHEEL"
    - rm -rf /tmp/ulpgate-source
    - git clone --quiet --depth 1 --branch "$ULPGATE_REF" "$ULPGATE_SOURCE" /tmp/ulpgate-source

.ulpgate-gate:
  extends: .ulpgate
  stage: test
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" || $CI_PIPELINE_SOURCE == "schedule"
  script:
    - /tmp/ulpgate-source/ci/gate "results/$DEVICE-$ARCH" --device "$DEVICE" --arch "$ARCH"
  artifacts:
    when: always
    paths: [results]
    reports:
      junit: results/*/*.xml

ulpgate-simulator:
  extends: .ulpgate-gate
  parallel:
    matrix:
      - DEVICE: sim
        ARCH: [sm_80, sm_90]

ulpgate-review:
  extends: .ulpgate
  stage: deploy
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      when: always
  script:
    - base=$CI_MERGE_REQUEST_TARGET_BRANCH_NAME; [ "$base" != "$CI_DEFAULT_BRANCH" ] || base=main
    - COMMENT_TOKEN=$ULPGATE_COMMENT_TOKEN /tmp/ulpgate-source/ci/review results --base "$base"

pages:
  extends: .ulpgate
  stage: deploy
  resource_group: ulpgate-history
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: always
  variables:
    GIT_DEPTH: "0"
    BISECT_RUNS: "40"
  script:
    - git remote set-url --push origin "https://ulpgate:$ULPGATE_PUSH_TOKEN@$CI_SERVER_FQDN/$CI_PROJECT_PATH.git"
    - /tmp/ulpgate-source/ci/nightly results public --url "$CI_PROJECT_URL"
  artifacts:
    paths: [public]

ulpgate-alerts:
  extends: .ulpgate
  stage: .post
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: always
  script:
    - /tmp/ulpgate-source/ci/history gate
