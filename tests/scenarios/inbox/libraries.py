"""Each library's connection, behind one async interface, so that a test is written once for all."""

from contextlib import AsyncExitStack, asynccontextmanager, closing
from inspect import isawaitable

import asyncpg
import psycopg
import psycopg2
import sqlalchemy
from psycopg.rows import dict_row
from psycopg2.extras import RealDictCursor
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

RAW = ["psycopg", "async psycopg", "psycopg2", "async asyncpg", "async asyncpg pool"]
ON_POSTGRES = [
    *RAW,
    "session psycopg2",
    "scoped psycopg",
    "connection psycopg",
    "async session asyncpg",
    "async connection psycopg",
]
ON_SQLITE = [
    "session pysqlite",
    "connection pysqlite",
    "async session aiosqlite",
    "async connection aiosqlite",
]


async def done(value):
    return await value if isawaitable(value) else value


class Library:
    def __init__(self, name, connection):
        self.connection = connection
        self.is_async = name.startswith("async")

    async def enqueue(self, job, *args, **options):
        enqueuer = job.using(connection=self.connection, **options)
        return await enqueuer.aenqueue(*args) if self.is_async else enqueuer.enqueue(*args)

    async def send(self, workflow, *args):
        return await done(
            (workflow.asend if self.is_async else workflow.send)(*args, connection=self.connection)
        )

    async def begin(self):
        pass

    async def commit(self):
        await done(self.connection.commit())

    async def rollback(self):
        await done(self.connection.rollback())


class Raw(Library):
    async def execute(self, sql):
        cursor = self.connection if hasattr(self.connection, "execute") else self.connection.cursor()
        await done(cursor.execute(sql))

    @asynccontextmanager
    async def savepoint(self, keep):
        await self.execute("SAVEPOINT one")
        yield
        await self.execute("RELEASE one" if keep else "ROLLBACK TO one; RELEASE one")


class Asyncpg(Raw):
    async def begin(self):
        self._transaction = self.connection.transaction()
        await self._transaction.start()

    async def commit(self):
        await self._transaction.commit()

    async def rollback(self):
        await self._transaction.rollback()


class Alchemy(Library):
    async def execute(self, sql):
        await done(self.connection.execute(sqlalchemy.text(sql)))

    @asynccontextmanager
    async def savepoint(self, keep):
        savepoint = await done(self.connection.begin_nested())
        yield
        await done(savepoint.commit() if keep else savepoint.rollback())


@asynccontextmanager
async def connected(name, url):
    """The connections have other rows and placeholders than the default ones, as applications' often do."""
    async with AsyncExitStack() as stack:
        match name.split():
            case ["psycopg"]:
                connection = psycopg.connect(url, row_factory=dict_row, cursor_factory=psycopg.RawCursor)
                yield Raw(name, stack.enter_context(closing(connection)))
            case ["async", "psycopg"]:
                connection = await psycopg.AsyncConnection.connect(url, row_factory=dict_row)
                stack.push_async_callback(connection.close)
                yield Raw(name, connection)
            case ["psycopg2"]:
                connection = psycopg2.connect(url, cursor_factory=RealDictCursor)
                yield Raw(name, stack.enter_context(closing(connection)))
            case ["async", "asyncpg"]:
                connection = await asyncpg.connect(url)
                stack.push_async_callback(connection.close)
                yield Asyncpg(name, connection)
            case ["async", "asyncpg", "pool"]:
                pool = await stack.enter_async_context(asyncpg.create_pool(url, min_size=1, max_size=1))
                yield Asyncpg(name, await stack.enter_async_context(pool.acquire()))
            case ["async", kind, driver]:
                engine = create_async_engine(url.replace("://", f"+{driver}://"))
                stack.push_async_callback(engine.dispose)
                owner = AsyncSession(engine) if kind == "session" else engine.connect()
                yield Alchemy(name, await stack.enter_async_context(owner))
            case [kind, driver]:
                engine = sqlalchemy.create_engine(url.replace("://", f"+{driver}://"))
                stack.callback(engine.dispose)
                makers = {"session": Session, "scoped": lambda engine: scoped_session(sessionmaker(engine))}
                yield Alchemy(
                    name, stack.enter_context(closing(makers.get(kind, type(engine).connect)(engine)))
                )
