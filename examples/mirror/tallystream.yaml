name: mirror

kafka:
  bootstrap.servers: ${KAFKA:-localhost:9092}

streams:
  customers:
    topic: db.public.customers
    envelope: debezium
    fields:
      id: int
      country: string
      email:
        type: string
        private: true
  orders:
    topic: db.public.orders
    envelope: debezium
    fields:
      id: int
      customer: int
      status: string
      total: decimal(2)
      weight: decimal(3)?
      placed_at: timestamp
      paid_at: timestamp?
      due: date
      items: string?              # a jsonb column comes as text

dimensions:
  customers:
    stream: customers
    key: id

facts:
  orders:
    from: orders
    time: placed_at
    key: id
    by: [status]
  # An order enters this fact when it is paid, and leaves it when it is refunded.
  sales:
    time: paid_at
    key: id
    from:
      orders:
        where: status = 'paid'
        lookups:
          customers: customer
    by: [country]
  # A row for each item. Each change to an order replaces all of its items.
  lines:
    time: placed_at
    key: id
    from:
      orders:
        each: items
        fields:
          item.sku: string
          item.quantity: int
        columns:
          id: id
          placed_at: placed_at
          sku: item.sku
          quantity: item.quantity
    by: [sku]

metrics:
  orders:
    fact: orders
  weight:
    fact: orders
    measure: sum(weight)
  revenue:
    fact: sales
    measure: sum(total)
  units:
    fact: lines
    measure: sum(quantity)
  buyers:
    fact: sales
    measure: unique(customer)
