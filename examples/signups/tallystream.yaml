# Sign-ups that an application posts. It needs no Kafka.
name: signups

streams:
  signups:
    http: true
    fields:
      user: string
      plan: string
      price: decimal(2)?

facts:
  signups:
    time: at
    key: user                     # a user counts once, at the first sign-up
    person: user
    by: plan
    from:
      signups:
        columns:
          at: _sent_at            # when the request came
          user: user
          plan: plan
          price: price

metrics:
  signups:
    title: Sign-ups
    fact: signups
  new_revenue:
    fact: signups
    measure: sum(price)
    unit: EUR
