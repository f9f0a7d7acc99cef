"""aiokafka workers that add to hourly Redis hashes, with one pipeline for each poll."""

import asyncio
import json
import time

from aiokafka import AIOKafkaConsumer
from redis.asyncio import Redis

from benchmarks.peers import read_job, read_shops, report, start_clock


async def main(job):
    shops = read_shops(job)
    redis = Redis(unix_socket_path=f"{job.folder}/redis.socket")
    async with AIOKafkaConsumer(
        *job.topics,
        bootstrap_servers=job.brokers,
        group_id=job.group,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
    ) as consumer:
        left = job.messages
        while left:
            for messages in (await consumer.getmany(timeout_ms=100, max_records=5000)).values():
                start_clock(job)
                pipeline = redis.pipeline(transaction=False)
                for message in messages:
                    event = json.loads(message.value)
                    field = shops[event["item"]]
                    pipeline.hincrby(f"amount:{event['at'][:13]}", field, event["amount"])
                await pipeline.execute()
                await consumer.commit()
                left -= len(messages)
        stopped = time.time()
    amounts = [int(value) for key in await redis.keys() for value in await redis.hvals(key)]
    await redis.aclose()
    report(job, stopped, job.messages, sum(amounts))


asyncio.run(main(read_job()))
