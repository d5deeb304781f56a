"""The same shop in one container: `uvicorn shop.single:app` runs the jobs too."""

from contextlib import asynccontextmanager

from fastapi import FastAPI

from sched_supervisor import Supervisor

from .app import app as shop


@asynccontextmanager
async def lifespan(_: FastAPI):
    async with Supervisor("shop.jobs", workers=2):
        yield


app = FastAPI(lifespan=lifespan)
app.include_router(shop.router)
