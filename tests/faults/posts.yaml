# What a run that posts events adds to its project. The events come from posts.py.
streams:
  visits:
    http: true
    fields:
      id: int
  signins:                        # private, so an interrupted batch has no text in raw
    http: segment
    fields:
      id: int
      timestamp: timestamp
      email:
        type: string
        private: true

facts:                            # with no key, only an event's position makes it count once
  visits:
    time: at
    from:
      visits:
        columns: {at: _sent_at, id: id}
  signins:
    time: timestamp
    from: signins

metrics:
  visits:
    fact: visits
  signins:
    fact: signins
