name: full
timezone: Europe/Berlin
kafka:
  bootstrap.servers: localhost:9092
streams:
  plain:
    fields:
      id: int
      at: timestamp
  every_key:
    topic: events
    group: ours
    start: latest
    consume: on_demand
    format: avro
    schema: event.avsc
    csv: {delimiter: ";", encoding: cp1252, date_order: dmy, decimal: ","}
    timezone: UTC
    extra_keys: reject
    coerce: false
    fields:
      at: {type: timestamp, unit: ms}
      code: {type: string, pattern: "^a", path: [a, b.c]}
      app: {type: "string?", header: App}
      email: {type: string, key: true, private: true}
    checks:
      known: code != ''
      short: {test: length(code) < 9, else: warn}
    skips: {by: code, expected: [a]}
    snapshot: at
    dead_letters: events.dead
    batch: {rows: 10, bytes: 1000, interval: 250ms}
    retention: {raw: 1h, rejects: 30d}
dimensions:
  plans:
    key: id
    fields: {id: int, price: decimal(2)}
    postgres: {url: "postgresql://user:secret@db/shop", query: SELECT 1}
    refresh: 1m
    parking: {attempts: 3, wait: 1s, longest_wait: 1m}
  rows: {key: id, stream: plain, version: at}
  codes: {key: code, fields: {code: string}, file: codes.csv}
facts:
  plain: {time: at, from: plain}
  every_key:
    time: at
    key: code
    version: at
    fixed_time: true
    types: {code: string}
    lookups: {codes: code}
    by: code
    tenant: code
    expose: []
    from:
      only:
        stream: every_key
        enabled: false
        where: code != 'b'
        fields: {plan: int}
        checks: {positive: plan > 0}
        lookups: {bought: {key: plan, dimension: plans, missing: keep}}
        columns: {at: at, code: code}
        key: code
metrics:
  rows: {fact: plain}
  total: {fact: plain, measure: sum(id), where: id > 1, title: Total}
funnels:
  path:
    actor: id
    within: 1d
    title: Path
    steps:
      - {name: First, fact: plain}
      - {name: Second, fact: plain, where: id > 1}
