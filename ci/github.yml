# Copy this to .github/workflows/ulpgate.yml, and put the project's kernels in ulpgate.yaml.
#
# Write your copy of ulpgate, and a release of it, in place of your-org/ulpgate@v0.1.0. If that copy is
# private, give each of those steps `token: ${{ secrets.ULPGATE_TOKEN }}`. For the page, set GitHub Pages
# to deploy from Actions.
name: ulpgate

on:
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  STEPS: check golden bench

jobs:
  simulator:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        arch: [sm_80, sm_90]
    steps:
      - uses: actions/checkout@v4
      - uses: your-org/ulpgate@v0.1.0
        with:
          options: --device sim --arch ${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results-sim-${{ matrix.arch }}
          path: results

  # With no GPU runners, remove this job, and its name from `needs` below.
  hardware:
    # Code from another repository must not run on your own machines.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, "${{ matrix.arch }}"]
    strategy:
      fail-fast: false
      matrix:
        arch: [sm_90] # the labels of your runners
    steps:
      - uses: actions/checkout@v4
      - uses: your-org/ulpgate@v0.1.0
        with:
          options: --device cuda --arch ${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results-cuda-${{ matrix.arch }}
          path: results

  review:
    if: ${{ !cancelled() && github.event_name == 'pull_request' }}
    needs: [simulator, hardware]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: results-*
          path: results
      - uses: your-org/ulpgate@v0.1.0
        with:
          command: review
          options: ${{ github.base_ref != github.event.repository.default_branch && format('--base {0}', github.base_ref) || '' }}

  page:
    if: ${{ !cancelled() && (github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch) }}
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
        with:
          fetch-depth: 0 # for bisecting
      - uses: actions/download-artifact@v4
        with:
          pattern: results-*
          path: results
      - uses: your-org/ulpgate@v0.1.0
        with:
          command: nightly
          bisect-runs: 40 # on this runner, so only of what needs no GPU
      - uses: actions/upload-pages-artifact@v3
        with:
          path: site
      - uses: actions/deploy-pages@v4
      - uses: your-org/ulpgate@v0.1.0
        with:
          command: alerts
