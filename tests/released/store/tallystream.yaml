# The project that the released store was written with. An edit here is a change to that project.
name: released
timezone: Europe/Berlin

kafka:
  bootstrap.servers: ${RELEASED_KAFKA:-}

streams:
  clicks:
    fields:
      id: int
      kind: string
      at: timestamp
      user: int?
      product: int
      country: string
      price: decimal(2)
      quantity: int
    checks:
      positive: quantity > 0
    skips: kind
    batch:
      rows: 20
    retention: &fifty_years
      raw: 2600w
      rejects: 2600w
  orders:
    topic: orders
    fields:
      id: int
      created_at: timestamp
      revision: int?
      user: int
      status: string
      total: decimal(2)
    retention: *fifty_years
  products:
    topic: products
    fields:
      id: int
      shop: string
      revision: int
    retention: *fifty_years
  tickets:
    format: avro
    fields:
      id: uuid
      due_at: timestamp
      updated_at: timestamp
      state: string
      hours: float
    retention: *fifty_years
  searches:
    fields:
      at: timestamp
      country: string
      text:
        type: string
        private: true
    retention: *fifty_years

# What becomes of a parked message must not depend on the day on which the store is opened.
dimensions:
  countries:
    key: code
    file: countries.csv
    fields:
      code: string
      region: string
    parking:                      # never due
      wait: 2600w
      longest_wait: 2600w
  products:
    key: id
    stream: products
    version: revision
    parking:                      # rejected at the first retry
      attempts: 1
      wait: 1ms
  users:
    key: id
    fields:
      id: int
      plan: string
    postgres:
      url: ${RELEASED_POSTGRES:-}
      query: SELECT id, plan FROM users WHERE id = ANY($1)
    parking:                      # always due, and never given up
      attempts: 1000000
      wait: 1ms
      longest_wait: 1ms

facts:
  clicks:                         # no key
    time: at
    lookups:
      products: product
      countries: country
    from:
      clicks:
        where: kind != 'ping'
        columns:
          id: id
          at: at
          kind: kind
          user: user
          shop: products.shop
          region: countries.region
          price: price
          quantity: quantity
    by:
      - shop
      - region
    tenant: shop
  orders:                         # a key with a fixed time
    time: created_at
    key: id
    version: revision
    fixed_time: true
    lookups:
      users: user
    from:
      orders:
        columns:
          id: id
          created_at: created_at
          revision: revision
          status: status
          total: total
          plan: users.plan
    by: status
  tickets:                        # a key whose time moves
    time: due_at
    key: id
    version: updated_at
    from: tickets
    by: state
  contacts:                       # a key on each route, with the same values in both
    time: at
    fixed_time: true
    from:
      bought:
        stream: clicks
        where: kind = 'buy'
        key: id
        columns:
          at: at
          id: id
          channel: "'click'"
      ordered:
        stream: orders
        key:
          - id
          - created_at
        columns:
          at: created_at
          id: id
          channel: "'order'"
    by: channel
  searches:                       # from a private stream
    time: at
    lookups:
      countries: country
    from:
      searches:
        columns:
          at: at
          region: countries.region
          letters: length(text)
    by: region

metrics:
  clicks:
    fact: clicks
  visitors:
    fact: clicks
    measure: unique(user)
  buyer_groups:
    fact: clicks
    measure: unique(user % 5)
    where: kind = 'buy'
  sales:
    fact: clicks
    measure: sum(price * quantity)
    where: kind = 'buy'
  average_quantity:
    fact: clicks
    measure: avg(quantity)
  lowest_price:
    fact: clicks
    measure: min(price)
    where: kind IN ('cart', 'buy')
  largest_basket:
    fact: clicks
    measure: max(quantity * 2 + 1)
  orders:
    fact: orders
  revenue:
    fact: orders
    measure: sum(total)
    where: status != 'cancelled'
  tickets:
    fact: tickets
  open_hours:
    fact: tickets
    measure: sum(hours)
    where: state = 'open'
  contacts:
    fact: contacts
  letters:
    fact: searches
    measure: sum(letters)

funnels:
  checkout:
    actor: user
    within: 4h
    steps:
      - name: Viewed
        fact: clicks
        where: kind = 'view'
      - name: Bought
        fact: clicks
        where: kind = 'buy'
