# An education platform: sessions, payments and active students, from Avro topics and Postgres.
name: learning
timezone: Europe/Moscow

kafka:
  bootstrap.servers: ${KAFKA:-}

registry:
  url: ${SCHEMA_REGISTRY:-}

store:
  url: ${CLICKHOUSE_URL:-}        # empty: the embedded store

# Each schema file gives its stream's fields. A message names its own writer's schema in the
# registry, so a producer may add a field at any time.
streams:
  core_completions:
    topic: core.card_completions
    format: avro
    schema: schemas/core_completions.avsc
  modern_completions:
    topic: modern_subjects.card_completions
    format: avro
    schema: schemas/modern_completions.avsc
  payments:
    topic: billing.payments
    format: avro
    schema: schemas/payments.avsc
  page_views:
    topic: web.page_views
    format: avro
    schema: schemas/page_views.avsc

dimensions:
  students:
    key: id
    fields:
      id: int
      grade: int?
      segment: string?
    postgres:
      url: &postgres ${POSTGRES_URL:-}
      query: |
        SELECT students.id, class_books.parallel AS grade, class_books.segment
        FROM students LEFT JOIN class_books ON class_books.id = students.class_book_id
        WHERE students.id = ANY($1)
    refresh: ${STUDENTS_REFRESH:-5m}      # a change of class shows in new events within this time

  cards:
    key: id
    fields:
      id: int
      subject_id: int?
    postgres:
      url: *postgres
      query: SELECT id, subject_id FROM cards WHERE id = ANY($1)
    refresh: 1h

  subjects:
    key: id
    fields:
      id: int
      label: string
    file: subjects.csv

facts:
  # One fact from two topics, each with its own schema, identity and way to the subject.
  sessions:
    time: at                      # a message with a null time is rejected as `field_invalid`
    version: at                   # a core session that resumes moves to its last activity
    types:
      student: int                # modern_subjects spells it as text
    from:
      core_completions:
        key: id
        lookups: &by_student_and_subject
          student: &student
            dimension: students
            key: student_id
            missing: keep         # an unknown student still counts, with no grade or segment
          subject:
            dimension: subjects
            key: subject_id
            missing: keep
        columns:
          at: last_activity
          card: card_id
          spent: spent
          <<: &audience
            student: student_id
            grade: student.grade
            segment: student.segment
            subject: ifNull(subject.label, 'other')
      modern_completions:
        key:                      # it has no id, so a repeat is a message equal in every field
          - student_id
          - card_id
          - created_at
          - finished_at
          - right
          - total
          - spent
          - part_id
          - offset
        lookups:
          student: *student
          card:
            dimension: cards
            key: card_id
            missing: keep
          subject:
            dimension: subjects
            key: card.subject_id
            missing: keep
        columns:
          at: finished_at
          card: card_id
          spent: spent
          <<: *audience
    by: &filters
      - subject
      - grade
      - segment

  payments:
    time: at
    key: id
    fixed_time: true
    from:
      payments:
        lookups: *by_student_and_subject
        columns:
          id: id
          at: paid_at
          amount: amount
          <<: *audience
    by: *filters

  page_views:
    time: at
    key: id
    fixed_time: true
    from:
      page_views:
        lookups: *by_student_and_subject
        columns:
          id: id
          at: viewed_at
          <<: *audience
    by: *filters

metrics:
  sessions:
    title: Sessions
    fact: sessions
  active_users:
    title: Active users
    fact: page_views
    measure: unique(student)
  payments:
    title: Payments
    fact: payments
    measure: sum(amount)
    unit: EUR
  daily_users:
    title: Daily active users
    fact: page_views
    measure: unique(student)
    window: 1d
  monthly_users:
    title: Monthly active users
    fact: page_views
    measure: unique(student)
    window: 30d
  stickiness:
    title: Stickiness
    formula: daily_users / monthly_users
    unit: percent
  revenue_per_user:
    title: Revenue per active user
    formula: payments / active_users
    unit: EUR

cohorts:
  studying:
    title: Students who keep studying
    actor: student
    start: page_views
    return: sessions
