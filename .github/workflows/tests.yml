name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  suite:
    name: Suite on ${{ matrix.name }}
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: the embedded store
          - name: a server
            store: http://127.0.0.1:8123
          - name: a cluster
            store: http://127.0.0.1:8123
            cluster: sharded
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "17"
      - name: Install
        run: |
          sudo apt-get update
          sudo apt-get install --yes postgresql prometheus
          # The full-disk test mounts a small disk in a user namespace.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          pip install --upgrade pip
          pip install --constraint constraints.txt --group dev --editable .
      - name: Start ClickHouse
        if: matrix.store
        run: docker compose --file .github/clickhouse/compose.yaml up --wait
      - name: Test
        # With CI=true a skip would fail, and the real data sets are not in the repository.
        run: env --unset CI pytest --all
        env:
          TALLYSTREAM_TEST_STORE: ${{ matrix.store }}
          TALLYSTREAM_TEST_CLUSTER: ${{ matrix.cluster }}

  deployment:
    name: Image and Compose file
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    defaults:
      run:
        working-directory: deploy
    steps:
      - uses: actions/checkout@v5
      - name: Start
        run: |
          ./secrets.sh > .env
          docker compose up --build --detach
      - name: Check
        run: |
          probe() { curl --fail --silent --retry 60 --retry-delay 2 --retry-all-errors "$@"; }
          probe http://127.0.0.1:8000/readyz
          probe http://127.0.0.1:9090/-/ready
          probe http://127.0.0.1:3000/api/health
          test "$(docker compose exec -T api id -u)" != 0
          docker compose exec -T api tallystream audit
      - name: Show the logs
        if: failure()
        run: docker compose logs
