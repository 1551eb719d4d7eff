name: benchmarks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  compare:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install asv virtualenv
      - run: git branch --force main origin/main
      - run: asv_benchmarks/dashboard compare "$BASE" HEAD
        env:
          BASE: ${{ github.event.pull_request.base.sha }}

  publish:
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    concurrency: dashboard
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install asv virtualenv
      - name: Fetch the earlier results, which live with the site on gh-pages
        run: |
          git worktree add site gh-pages || git worktree add --orphan -b gh-pages site
          mkdir -p site/results asv_benchmarks/.asv
          ln -s "$PWD/site/results" asv_benchmarks/.asv/results
      - run: asv_benchmarks/dashboard publish 'HEAD^!'
        env:
          ASV_MACHINE: github-ubuntu
      - name: Push the site
        working-directory: site
        run: |
          cp -r ../asv_benchmarks/.asv/html/. .
          touch .nojekyll
          git add --all
          git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com \
            commit --message "Add the benchmarks of $GITHUB_SHA"
          git push origin gh-pages
