"""The ceiling: takes each message's value, and does nothing with it."""

import time

from benchmarks.peers import polls, read_job, report

job = read_job()
count = 0
for _, messages in polls(job):
    count += len([message.value() for message in messages])
    stopped = time.time()
report(job, stopped, count)
