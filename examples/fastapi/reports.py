from fastapi import FastAPI, HTTPException

from sched_jobs import AsyncClient, UnknownRun, job

app = FastAPI()


@job(retry=3, timeout="5m")
def count_words(text: str) -> int:
    return len(text.split())


@app.post("/reports", status_code=202)
async def order_report(text: str):
    run = await count_words.aenqueue(text)
    return {"id": run.id}


@app.get("/reports/{run_id}")
async def read_report(run_id: int):
    try:
        status = await AsyncClient().show(run_id)
    except UnknownRun:
        raise HTTPException(404) from None
    if status.job != count_words.name:  # ids are easy to guess, so show no other job's runs
        raise HTTPException(404)
    return {"state": status.state, "words": status.result}
