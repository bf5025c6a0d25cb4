# Copy this to .github/workflows/ulpgate.yml, and put the project's kernels in ulpgate.yaml.
#
# It reads these repository variables:
#   ULPGATE_REPOSITORY, ULPGATE_REF   where ulpgate itself is, and the commit of it to use
#   ULPGATE_GPU_ARCHS                 such as ["sm_80", "sm_90"]: the labels of your GPU runners, if any
# For the page, set GitHub Pages to deploy from Actions.
name: ulpgate

on:
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  STEPS: ${{ github.event_name == 'pull_request' && 'check golden' || 'check golden bench' }}

jobs:
  simulator:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        arch: [sm_80, sm_90]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.ULPGATE_REPOSITORY }}
          ref: ${{ vars.ULPGATE_REF }}
          path: .ulpgate
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ccache
            ~/.cache/ulpgate
          key: ulpgate-${{ vars.ULPGATE_REF }}
      - run: .ulpgate/ci/gate results --device sim --arch ${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results-sim-${{ matrix.arch }}
          path: results

  hardware:
    # A fork's pull request must not run its code on your own machines.
    if: vars.ULPGATE_GPU_ARCHS != '' && !github.event.pull_request.head.repo.fork
    runs-on: [self-hosted, "${{ matrix.arch }}"]
    strategy:
      fail-fast: false
      matrix:
        arch: ${{ fromJSON(vars.ULPGATE_GPU_ARCHS || '["none"]') }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.ULPGATE_REPOSITORY }}
          ref: ${{ vars.ULPGATE_REF }}
          path: .ulpgate
      - run: .ulpgate/ci/gate results --device cuda --arch "$ARCH"
        env:
          ARCH: ${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results-cuda-${{ matrix.arch }}
          path: results

  page:
    if: ${{ !cancelled() && github.event_name != 'pull_request' }}
    needs: [simulator, hardware]
    runs-on: ubuntu-24.04
    concurrency: ulpgate-history
    environment: github-pages
    permissions:
      contents: write
      id-token: write
      pages: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.ULPGATE_REPOSITORY }}
          ref: ${{ vars.ULPGATE_REF }}
          path: .ulpgate
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ccache
            ~/.cache/ulpgate
          key: ulpgate-${{ vars.ULPGATE_REF }}
      - uses: actions/download-artifact@v4
        with:
          pattern: results-*
          path: results
      - run: .ulpgate/ci/nightly results site
      - uses: actions/upload-pages-artifact@v3
        with:
          path: site
      - uses: actions/deploy-pages@v4
