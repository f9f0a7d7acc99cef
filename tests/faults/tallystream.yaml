# The fault run's project. Its messages come from traffic.py, and recount.py works out its numbers.
name: faults
timezone: Asia/Kolkata
kafka:
  bootstrap.servers: ${KAFKA}
  session.timeout.ms: 2000
  heartbeat.interval.ms: 300
  topic.metadata.refresh.interval.ms: 2000
  reconnect.backoff.max.ms: 1000
registry:
  url: ${REGISTRY}
store:
  url: ${STORE}
  timeout: 10s

streams:
  actions:
    topic: ${RUN}.actions
    group: ${RUN}.actions
    dead_letters: ${RUN}.dead
    batch:
      rows: 5000
      interval: 300ms
    fields:
      id: int
      version: int
      kind: string
      at:
        type: timestamp
        unit: ms
      user: int
      product: int
      price: int
    checks:
      priced: price >= 0
  products:
    topic: ${RUN}.products
    group: ${RUN}.products
    batch:
      rows: 5000
      interval: 300ms
    fields:
      id: int
      shop: string
  payments:
    topic: ${RUN}.payments
    group: ${RUN}.payments
    format: avro
    batch:
      rows: 5000
      interval: 300ms
    fields:
      at: timestamp
      user: int
      cents: int

dimensions:
  products:
    key: id
    stream: products
    parking:
      attempts: 1000000
      wait: 1m
  users:
    key: id
    fields:
      id: int
      segment: string
    refresh: 1s
    postgres:
      url: ${POSTGRES}
      query: SELECT id, segment FROM users WHERE id = ANY($1)

facts:
  views:
    time: at
    key: id
    version: version
    fixed_time: true
    person: user
    lookups:
      products: product
    from:
      actions:
        where: kind = 'view'
    by: shop
  last_views:                     # its rows move in time, and are deleted
    time: at
    key: user
    person: user
    version: version
    from:
      actions:
        where: kind != 'click'
        delete: kind = 'clear'
  lines:                          # each version replaces all of a view's items
    time: at
    key: id
    version: version
    person: user
    from:
      actions:
        each: items
        where: kind = 'view'
        fields:
          item.cents: int
  payments:
    time: at
    lookups:
      users:
        key: user
        missing: keep
    from: payments
    by: segment

metrics:
  views:
    fact: views
  viewed_value:
    fact: views
    measure: sum(price)
  viewers:
    fact: views
    measure: unique(user)
  last_prices:
    fact: last_views
    measure: sum(price)
  line_value:
    fact: lines
    measure: sum(item.cents)
  revenue:
    fact: payments
    measure: sum(cents)
  payers:
    fact: payments
    measure: unique(user)
