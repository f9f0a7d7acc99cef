# An online shop: daily order snapshots and a clickstream, both under strict contracts.
name: shop
timezone: Europe/Berlin

kafka:
  bootstrap.servers: ${KAFKA:-}

store:
  url: ${CLICKHOUSE_URL:-}        # empty: the embedded store

streams:
  orders:
    topic: shop.orders
    consume: on_demand            # only dags/shop_orders.py reads it; `tallystream run` does not
    snapshot: snapshot_date       # fills the health page's list of snapshots
    extra_keys: reject            # exactly these 11 keys
    coerce: false                 # "7" is not an integer, and 19.90 is not money
    fields:
      order_id: string
      user_id: int
      status: string
      items_total: &money
        type: decimal(2)
        pattern: '^\d+\.\d{2}$'
      discount: *money
      delivery: *money
      total: *money
      created_at: &instant
        type: timestamp
        pattern: '^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z$'
      updated_at: *instant
      snapshot_date: date
      items: array

  hits:
    topic: shop.hits
    timezone: UTC
    extra_keys: reject
    coerce: false
    fields:
      WatchID: uint
      VisitID: uint
      ClientID: uint
      EventDate: date
      UTCEventTime: timestamp
      # The other 42 keys must be there, but no value of theirs rejects a hit.
      EventType: any
      CounterID: any
      ClientTimeZone: any
      Sign: any
      URL: any
      Referer: any
      Title: any
      UTMSource: any
      UTMMedium: any
      UTMCampaign: any
      UTMContent: any
      UTMTerm: any
      LastTrafficSource: any
      HasGCLID: any
      YCLID: any
      Browser: any
      BrowserMajorVersion: any
      BrowserLanguage: any
      OperatingSystem: any
      OperatingSystemRoot: any
      DeviceCategory: any
      MobilePhoneModel: any
      ScreenWidth: any
      ScreenHeight: any
      IPAddress: any
      RegionCountry: any
      RegionCity: any
      RegionCountryID: any
      RegionCityID: any
      GoalsReached: any
      ParsedParamsKey1: any
      purchaseID: any
      purchaseRevenue: any
      purchaseCurrency: any
      purchaseCoupon: any
      productID: any
      productName: any
      productCategory: any
      productPrice: any
      productQuantity: any
      productEventType: any
      ecommerce: any

facts:
  # An order comes again in each day's snapshot. One that stops coming keeps its last version.
  orders:
    time: created_at
    key: order_id
    version: updated_at
    fixed_time: true              # created_at never changes
    from: orders
    by: status

  hits:
    time: at
    key: watch_id
    fixed_time: true
    from:
      hits:
        columns:
          watch_id: WatchID
          visit_id: VisitID
          client_id: ClientID
          event_date: EventDate
          at: UTCEventTime
          event: EventType
          url: URL
          referer: Referer
          source: LastTrafficSource
          campaign: nullIf(UTMCampaign, '')
          browser: Browser
          device: transform(DeviceCategory, ['1', '2', '3', '4'], ['desktop', 'phone', 'tablet', 'tv'], 'other')
          city: RegionCity
          # An `any` field holds an array as its JSON text.
          order_ids: JSONExtract(ifNull(purchaseID, ''), 'Array(String)')
          product_ids: JSONExtract(ifNull(productID, ''), 'Array(String)')
          product_categories: JSONExtract(ifNull(productCategory, ''), 'Array(String)')
    by:
      - source
      - device
      - city

metrics:
  visitors:
    title: Visitors
    fact: hits
    measure: unique(client_id)
  visits:
    title: Visits
    fact: hits
    measure: unique(visit_id)
  page_views:
    title: Page views
    fact: hits
    where: event = 'pageview'
  orders:
    title: Orders
    fact: orders
  revenue:
    title: Revenue
    fact: orders
    measure: sum(total)
    where: status != 'cancelled'
    unit: EUR
  average_order:
    title: Average order
    fact: orders
    measure: avg(total)
    where: status != 'cancelled'
    unit: EUR
  buying_visits:
    title: Visits with a purchase
    fact: hits
    measure: unique(visit_id)
    where: event = 'purchase'
  conversion:
    title: Conversion rate
    formula: buying_visits / visits
    unit: percent
  monthly_visitors:
    title: Monthly visitors
    fact: hits
    measure: unique(client_id)
    window: 30d

funnels:
  checkout:
    title: Checkout
    actor: client_id
    within: 1d
    steps:
      - name: Viewed a page
        fact: hits
        where: event = 'pageview'
      - name: Added to cart
        fact: hits
        where: event = 'add_to_cart'
      - name: Purchased
        fact: hits
        where: event = 'purchase'

cohorts:
  returning:
    title: Returning visitors
    actor: client_id
    start: hits
  reordering:
    title: Customers who order again
    actor: user_id
    start:
      fact: orders
      where: status != 'cancelled'
