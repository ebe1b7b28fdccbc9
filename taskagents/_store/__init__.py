"""Redis as the record. Every read and every change is one Lua script; lua/lib/base.lua lists the keys."""

from taskagents._store.address import Address
from taskagents._store.links import AsyncLink, BlockingLink, Link, finish
from taskagents._store.store import Store

__all__ = ["Address", "AsyncLink", "BlockingLink", "Link", "Store", "finish"]
