"""RQ's own worker pool, with the task's module already imported: `rq_pool URL WORKERS`."""

import sys

import redis
from rq.worker_pool import WorkerPool

from benchmarks import stock  # noqa: F401

if __name__ == "__main__":
    WorkerPool(["default"], redis.Redis.from_url(sys.argv[1]), int(sys.argv[2])).start(logging_level="ERROR")
