# A property catalogue: each developer sees statistics of their own projects, and nothing else.
name: listings

kafka:
  bootstrap.servers: ${KAFKA:-}

store:
  url: ${CLICKHOUSE_URL:-}        # empty: the embedded store

streams:
  actions:
    topic: pin.user-activity.action-tracked.v1
    group: dev-stats-action-tracked
    dead_letters: dev-stats.action-tracked.dead-letters
    batch: &batch
      rows: ${BATCH_ROWS:-1000}
      interval: ${BATCH_INTERVAL:-5s}
    # Only these bind every message. Each route declares the rest, so an action that no route
    # takes is skipped however malformed it is.
    fields:
      ActionType: string
      TargetId: any?
      ContractVersion:
        type: string?
        header: ContractVersion
    checks:
      known_contract:
        test: ifNull(ContractVersion, '') = '1'
        else: warn
    skips:
      by: ActionType
      expected:                   # a skip of any other type logs a warning
        - AddToFavorites          # other topics feed these stages
        - RemoveFromFavorites
        - AddToSelection
        - ApplyFilter             # with no developer, or with the funnel off
        - Search

  view_ends:
    topic: property-object-view-ended
    dead_letters: dev-stats.view-ended.dead-letters
    batch: *batch
    fields:
      MessageId: &message_id
        type: uuid?
        header: MessageId
      PropertyObjectViewId: uuid
      PropertyObjectId: uuid
      SessionId: uuid
      AnonymousId: uuid
      UserId: uuid?
      StartedAt: timestamp
      EndedAt: timestamp
      DurationSeconds: uint
      ViewSource: string

  favorites:
    topic: property-object-favorited
    batch: *batch
    fields: &object_event
      EventId: uuid
      PropertyObjectId: uuid
      OccurredAt: timestamp

  selections:
    topic: property-object-selected
    batch: *batch
    fields: *object_event

  objects:
    topic: property-object-upserted
    fields:
      PropertyObjectId: uuid
      DeveloperId: uuid
      ProjectId: uuid
      UpsertedAt: timestamp

dimensions:
  dim_property_object:
    stream: objects
    key: PropertyObjectId
    version: UpsertedAt
    parking:                      # then the event is dead-lettered as `dimension_gap`
      attempts: ${PARKING_ATTEMPTS:-10}
      wait: ${PARKING_WAIT:-10s}

facts:
  views:
    time: started_at
    key: view_id
    version:                      # the closed row wins, whichever arrives last
      - closed
      - last_activity_at
    from:
      opened:
        stream: actions
        where: ActionType = 'ViewPropertyObject'
        fields:
          MessageId: *message_id
          SessionId: uuid
          AnonymousId: uuid
          UserId: uuid?
          OccurredAt: timestamp   # year 1, .NET's default, is `field_invalid`
          Payload.PropertyObjectId: uuid
          Payload.PropertyObjectViewId: uuid
          Payload.ViewSource: string?
        checks:
          object_id_is_set: notEmpty(Payload.PropertyObjectId)      # the zero UUID is empty
          view_id_is_set: notEmpty(Payload.PropertyObjectViewId)
          not_ahead: OccurredAt <= _sent_at + INTERVAL 1 HOUR
        lookups:
          listing:
            dimension: dim_property_object
            key: Payload.PropertyObjectId
        columns:
          view_id: Payload.PropertyObjectViewId
          started_at: OccurredAt
          last_activity_at: OccurredAt
          closed: false
          duration: 0
          source: ifNull(Payload.ViewSource, 'Unknown')
          object: Payload.PropertyObjectId
          <<: &viewer
            developer: listing.DeveloperId
            project: listing.ProjectId
            viewer_kind: if(UserId IS NULL, 'Guest', 'Investor')
            session_id: SessionId
            anonymous_id: AnonymousId
            user_id: UserId
            source_event_id: MessageId
      ended:
        stream: view_ends
        checks:
          object_id_is_set: notEmpty(PropertyObjectId)
          view_id_is_set: notEmpty(PropertyObjectViewId)
        lookups: &listing
          listing:
            dimension: dim_property_object
            key: PropertyObjectId
        columns:
          view_id: PropertyObjectViewId
          started_at: StartedAt
          last_activity_at: EndedAt
          closed: true
          duration: DurationSeconds
          source: ViewSource
          object: PropertyObjectId
          <<: *viewer
    types:
      duration: uint
    tenant: developer
    by:                           # also all that a developer may list: never the three ids
      - source
      - viewer_kind
      - project
      - object

  catalogue_entries:
    time: at
    key: id
    fixed_time: true
    from:
      filtered:
        stream: actions
        enabled: &funnel_enabled ${DEV_STATS_FUNNEL_ENABLED:-true}
        where: ActionType = 'ApplyFilter' AND Payload.Filter.DeveloperId IS NOT NULL
        fields: &filter
          ActionEventId: uuid
          OccurredAt: timestamp
          Payload.Filter:
            type: object
            private: true
          Payload.Filter.DeveloperId: uuid?     # a declared child of a private object is public
          Payload.Filter.ProjectId: uuid?
        columns: &entry
          id: ActionEventId
          at: OccurredAt
          developer: Payload.Filter.DeveloperId
          project: ifNull(Payload.Filter.ProjectId, toUUID('00000000-0000-0000-0000-000000000000'))
          object: toUUID('00000000-0000-0000-0000-000000000000')
      searched:
        stream: actions
        enabled: *funnel_enabled
        where: ActionType = 'Search' AND Payload.Filter.DeveloperId IS NOT NULL
        fields: &search
          <<: *filter
          Payload.SearchQuery:
            type: string
            private: true
          Payload.Filter:
            type: object?
            private: true
        columns: *entry
    tenant: developer
    by: &hierarchy
      - project
      - object

  # The operations counter. It has no tenant, so no developer can read it.
  open_searches:
    time: at
    key: id
    fixed_time: true
    from:
      searched:
        stream: actions
        where: ActionType = 'Search' AND Payload.Filter.DeveloperId IS NULL
        fields: *search
        columns:
          id: ActionEventId
          at: OccurredAt

  favorites:
    time: at
    key: id
    fixed_time: true
    from:
      favorites: &stage
        lookups: *listing
        columns:
          id: EventId
          at: OccurredAt
          developer: listing.DeveloperId
          project: listing.ProjectId
          object: PropertyObjectId
    tenant: developer
    by: *hierarchy

  selections:
    time: at
    key: id
    fixed_time: true
    from:
      selections: *stage
    tenant: developer
    by: *hierarchy

metrics:
  views:
    title: Views
    fact: views
  viewers:
    title: Unique viewers
    fact: views
    measure: unique(anonymous_id)
  duration:
    title: Seconds viewed
    fact: views
    measure: sum(duration)
  average_duration:
    title: Seconds per view
    fact: views
    measure: avg(duration)
    where: closed
    unit: s
  long_view:
    title: Long view (95th percentile)
    fact: views
    measure: percentile(duration, 95)
    where: closed
    unit: s
  view_rate:
    title: Views per catalogue entry
    formula: views / catalogue_entries
    unit: percent
  catalogue_entries:
    title: Catalogue entries
    fact: catalogue_entries
  open_searches:
    title: Open searches
    fact: open_searches

funnels:
  # With no actor, the stages are counted side by side.
  interest:
    title: From catalogue to selection
    steps:
      - name: Catalogue entries
        fact: catalogue_entries
      - name: Views
        fact: views
      - name: Favourites
        fact: favorites
      - name: Selections
        fact: selections

cohorts:
  # For a developer, a viewer's first view is the first of that developer's own objects.
  returning:
    title: Returning viewers
    actor: anonymous_id
    start: views
