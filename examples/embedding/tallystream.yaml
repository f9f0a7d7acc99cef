name: embedding

embed:
  origins:
    - http://localhost:3000       # where app.py serves its page

streams:
  orders:
    fields:
      at: timestamp
      shop: string
      country: string
      product: string
      total: decimal(2)

facts:
  orders:
    time: at
    from: orders
    tenant: shop
    by:
      - country
      - product

metrics:
  revenue:
    fact: orders
    measure: sum(total)
    unit: EUR
  orders:
    fact: orders
