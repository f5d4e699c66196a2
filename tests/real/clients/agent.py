"""An agent that makes one call through the library that its input names, and catches nothing
unless that says `caught`.

It is a `python` agent, and a `command` when run as a program. Without a `url` it goes where the
library's own variable points.
"""

import asyncio
import json
import sys
from urllib.parse import urlsplit

KEY = "made-up-key"
MESSAGES = [{"role": "user", "content": "Hello"}]


def with_requests(url, wait):
    import requests

    requests.post(url, timeout=wait).raise_for_status()


def with_requests_retry(url, wait):
    import requests
    import urllib3

    retry = urllib3.Retry(1, status_forcelist=[429, 500, 503, 529], allowed_methods=None)
    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
        session.post(url, timeout=wait).raise_for_status()


def with_httpx(url, wait):
    import httpx

    httpx.post(url, timeout=wait).raise_for_status()


def with_httpx_group(url, wait):
    import httpx

    async def call(client):
        (await client.post(url, timeout=wait)).raise_for_status()

    async def both():
        async with httpx.AsyncClient() as client, asyncio.TaskGroup() as group:
            group.create_task(call(client))
            group.create_task(call(client))

    asyncio.run(both())


def with_urllib(url, wait):
    import urllib.request

    urllib.request.urlopen(url, b"{}", wait).read()


def with_urllib3(url, wait):
    import urllib3

    retry = urllib3.Retry(0, status_forcelist=range(400, 600), allowed_methods=None)
    urllib3.request("POST", url, timeout=wait, retries=retry)


def with_aiohttp(url, wait):
    import aiohttp

    async def call():
        async with aiohttp.request("POST", url, timeout=aiohttp.ClientTimeout(wait)) as reply:
            reply.raise_for_status()
            await reply.read()

    asyncio.run(call())


def with_tenacity(url, wait):
    import tenacity

    tenacity.retry(stop=tenacity.stop_after_attempt(2))(with_requests)(url, wait)


def with_own_error(url, wait):
    try:
        with_requests(url, wait)
    except OSError:
        raise RuntimeError("The search failed.")  # noqa: B904


def with_openai(url, wait, key=KEY):
    import openai

    client = openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=wait)
    client.chat.completions.create(model="test-1", messages=MESSAGES)


def with_anthropic(url, wait, key=KEY):
    import anthropic

    client = anthropic.Anthropic(base_url=url, api_key=key, max_retries=0, timeout=wait)
    client.messages.create(model="test-1", max_tokens=9, messages=MESSAGES)


def with_genai(url, wait):
    from google import genai

    options = {"base_url": url, "timeout": int(1000 * wait), "retry_options": {"attempts": 1}}
    with genai.Client(api_key=KEY, http_options=options) as client:
        client.models.generate_content(model="test-1", contents="Hello")


def with_botocore(url, wait):
    import botocore.config
    import botocore.session

    client = botocore.session.Session().create_client(
        "bedrock-runtime",
        "us-east-1",
        endpoint_url=url,
        aws_access_key_id=KEY,
        aws_secret_access_key=KEY,
        config=botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=wait),
    )
    client.converse(modelId="test-1", messages=[{"role": "user", "content": [{"text": "Hello"}]}])


def with_langchain(url, wait):
    from langchain_openai import ChatOpenAI

    ChatOpenAI(base_url=url, api_key=KEY, max_retries=0, timeout=wait).invoke("Hello")


def with_litellm(url, wait):
    import litellm

    litellm.completion("anthropic/test-1", MESSAGES, wait, api_base=url, api_key=KEY)


def with_litellm_misused(url, wait):
    import litellm

    tools = [{"type": "function"}]
    litellm.completion("anthropic/test-1", MESSAGES, wait, api_base=url, api_key=KEY, tools=tools)


def with_grpc(url, wait):
    import grpc

    with grpc.insecure_channel(urlsplit(url).netloc) as channel:
        channel.unary_unary(f"/shop{urlsplit(url).path}")(b"", timeout=wait)


def with_redis(url, wait):
    import redis

    place = urlsplit(url)
    redis.Redis(place.hostname, place.port, socket_timeout=wait, retry=None).get("key")


def with_pymongo(url, wait):
    import pymongo

    with pymongo.MongoClient(urlsplit(url).netloc, timeoutMS=1000 * wait) as client:
        client.shop.orders.find_one()


def with_pymysql(url, wait):
    import pymysql

    pymysql.connect(host="127.0.0.1", port=urlsplit(url).port, user="shop", read_timeout=wait)


def with_psycopg(url, wait, sql="SELECT 1"):
    import psycopg

    with psycopg.connect(url.replace("http:", "postgresql:"), connect_timeout=wait) as connection:
        connection.execute(sql)


def with_asyncpg(url, wait, sql="SELECT 1"):
    import asyncpg

    async def call():
        connection = await asyncpg.connect(url.replace("http:", "postgresql:"), timeout=wait)
        try:
            await connection.execute(sql)
        finally:
            connection.terminate()

    asyncio.run(call())


def with_sqlalchemy(url, wait, sql="SELECT 1"):
    import sqlalchemy

    engine = sqlalchemy.create_engine(
        url.replace("http:", "postgresql+psycopg:"),
        connect_args={"connect_timeout": wait},
        poolclass=sqlalchemy.NullPool,
    )
    with engine.connect() as connection:
        connection.execute(sqlalchemy.text(sql))


def run(order):
    caught = Exception if order.pop("caught", False) else ()
    try:
        globals()[f"with_{order.pop('client')}"](**{"url": None, "wait": 30} | order)
    except caught:
        return "sorry"
    return "yes"


if __name__ == "__main__":
    print(run(json.load(sys.stdin)))
