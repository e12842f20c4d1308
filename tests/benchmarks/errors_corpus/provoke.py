"""Provokes real exceptions from common libraries, and writes them as JSON with their labels.

`python provoke.py POSTGRES_PORT SEED` needs psycopg, requests, boto3 and pandas, and talks only to
that PostgreSQL and to servers of its own on loopback. Each case is one reason to fail, met with
varying ids by several DAGs. The cases are the labels, so they are model-labelled.
"""

import http.server
import io
import json
import os
import random
import socket
import subprocess
import sys
import threading
import time
import uuid
from datetime import UTC, datetime, timedelta

os.environ.update(
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    NO_PROXY="*",
    no_proxy="*",
)

import boto3
import pandas as pd
import psycopg
import requests
from botocore.config import Config
from urllib3.util import Retry

EACH = 8
PORT, dice = int(sys.argv[1]), random.Random(int(sys.argv[2]))
TABLES = ["orders", "customers", "invoices", "refunds", "shipments", "sessions"]
WORDS = ["n/a", "twelve", "unknown", "tbd", "oops", "see note", "x1", "1,5"]


def number():
    return dice.randrange(10 ** dice.randint(2, 9))


def key():
    return str(uuid.UUID(int=dice.getrandbits(128)))


def token(length, letters="0123456789abcdef"):
    return "".join(dice.choices(letters, k=length))


def moment():
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=dice.randrange(400 * 86400))


def day():
    return moment().date().isoformat()


def table():
    return dice.choice(TABLES)


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        status, code, message = self.server.reply
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if status == "slow":
            time.sleep(0.3)
        if status in ("slow", "hang up"):
            return
        body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
        if "X-Amz-Target" in self.headers:
            body = json.dumps({"__type": code, "message": message}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", self.path) if status == 302 else None
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_PUT = do_POST = do_HEAD = answer

    def log_message(self, *arguments):
        pass


SERVER = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=SERVER.serve_forever, daemon=True).start()
UNHEARD = socket.socket()
UNHEARD.bind(("127.0.0.1", 0))
URL, CLOSED_PORT = f"http://127.0.0.1:{SERVER.server_port}", UNHEARD.getsockname()[1]
CLOSED_URL = f"http://127.0.0.1:{CLOSED_PORT}"


def get(status, path, url=URL, retry=0, timeout=30):
    SERVER.reply = status, "", ""
    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
        reply = session.get(url + path, timeout=timeout)
    reply.raise_for_status()
    return reply


def aws(status=200, code="", message="", service="s3", url=URL, timeout=30):
    SERVER.reply = status, code, message
    config = Config(retries={"total_max_attempts": 1}, read_timeout=timeout, proxies={})
    return boto3.client(service, endpoint_url=url, config=config)


def part():
    return {"Bucket": "lake", "Key": f"{table()}/dt={day()}/part-{number():05}-{key()}.parquet"}


def connect(**options):
    place = {"host": "127.0.0.1", "port": PORT, "user": "postgres", "dbname": "postgres"}
    return psycopg.connect(**place | options, autocommit=True)


def sql(*statements):
    with connect() as connection:
        for statement in statements:
            connection.execute(statement)


def twice(name, column, value):
    sql(
        f"CREATE TEMP TABLE {name} ({column} text UNIQUE)",
        *[f"INSERT INTO {name} VALUES ('{value}')"] * 2,
    )


def shell(script, *arguments, **options):
    subprocess.run(["sh", "-c", script, *map(str, arguments)], check=True, **options)


def frame():
    return pd.DataFrame({"id": range(dice.randint(2, 900)), "name": "x"})


def read_csv(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


FIRST = {
    "postgres is down": lambda: connect(port=CLOSED_PORT, dbname=table()),
    "no such role": lambda: connect(user="etl_writer"),
    "no such database": lambda: connect(dbname="analytics"),
    "no orders table": lambda: sql(f"SELECT * FROM orders WHERE id = {number()}"),
    "no refunds table": lambda: sql(f"SELECT {number()} FROM refunds"),
    "no daily partition": lambda: sql(f"SELECT * FROM events_{moment():%Y%m%d}"),
    "duplicate email": lambda: twice("users", "email", f"{token(6, 'abcdefgh')}@example.com"),
    "duplicate order": lambda: twice("sales", "order_id", key()),
    "text for an integer": lambda: sql(f"SELECT '{dice.choice(WORDS)}'::int"),
    "statement timeout": lambda: sql(
        "SET statement_timeout = 5", f"SELECT pg_sleep(1), {number()}"
    ),
    "api 403": lambda: get(403, f"/v1/users/{number()}/orders"),
    "api 404": lambda: get(404, f"/v1/users/{number()}/orders"),
    "api 404 for a report": lambda: get(404, f"/v1/reports/{key()}?date={day()}"),
    "api 503": lambda: get(503, f"/v1/{table()}/{number()}?cursor={token(24)}"),
    "api is down": lambda: get(200, f"/v1/{table()}/{number()}", CLOSED_URL),
    "api is slow": lambda: get("slow", f"/v1/{table()}", timeout=dice.choice([0.05, 0.1])),
    "s3 denies": lambda: aws(403, "AccessDenied", "Access Denied").get_object(**part()),
    "s3 has no key": lambda: aws(404, "NoSuchKey", "The key does not exist.").get_object(**part()),
    "s3 head 403": lambda: aws(403).head_object(**part()),
    "s3 head 404": lambda: aws(404).head_object(**part()),
    "s3 is down": lambda: aws(url=CLOSED_URL).get_object(**part()),
    "s3 throttles": lambda: getattr(
        aws(503, "SlowDown", "Please reduce your request rate."),
        dice.choice(["get_object", "put_object"]),
    )(**part()),
    "no price column": lambda: frame()["price"],
    "no customer_id column": lambda: frame()["customer_id"],
    "no address1 column": lambda: frame()["address1"],
    "no address2 column": lambda: frame()["address2"],
    "text for a number": lambda: pd.to_numeric(
        pd.Series(["1"] * dice.randint(1, 99) + [dice.choice(WORDS[1:])])
    ),
    "ragged csv": lambda: read_csv(
        "a,b\n" + "1,2\n" * dice.randint(1, 999) + "1," * dice.randint(3, 9)
    ),
    "no export file": lambda: pd.read_csv(f"/data/exports/{day()}/orders_{number()}.csv"),
    "wrong length": lambda: frame().assign(total=range(dice.randint(1000, 9000))),
    "load exits 1": lambda: shell("exit 1", "load", "--date", day(), "--batch", key()),
    "load exits 2": lambda: shell("exit 2", "load", "--date", day(), "--batch", key()),
    "child is killed": lambda: shell("kill -9 $$", f"/tmp/tmp{token(8, 'abcdefxyz_0123')}/job.sql"),
    "no such program": lambda: subprocess.run(["dbt-missing", "run", day()], check=True),
}
"""The rules were adjusted to these."""

SECOND = {
    "no discount column": lambda: sql(f"SELECT discount FROM pg_class WHERE oid = {number()}"),
    "no region column": lambda: sql(f"SELECT region FROM pg_class LIMIT {number()}"),
    "null customer": lambda: sql(
        "CREATE TEMP TABLE carts (id int, customer int NOT NULL)",
        f"INSERT INTO carts VALUES ({number()}, NULL)",
    ),
    "no parent row": lambda: sql(
        "CREATE TEMP TABLE a (id uuid PRIMARY KEY); CREATE TEMP TABLE b (a uuid REFERENCES a)",
        f"INSERT INTO b VALUES ('{key()}')",
    ),
    "bad uuid": lambda: sql(f"SELECT '{token(dice.randint(3, 20), 'ghkmz0189')}'::uuid"),
    "bad date": lambda: sql(f"SELECT '2026-{dice.randint(13, 99)}-{dice.randint(1, 28)}'::date"),
    "too long": lambda: sql(
        "CREATE TEMP TABLE c (x varchar(4))", f"INSERT INTO c VALUES ('{key()}')"
    ),
    "backend ended": lambda: sql(f"SELECT pg_terminate_backend(pg_backend_pid()), {number()}"),
    "read only": lambda: sql(
        "SET default_transaction_read_only = on", f"CREATE TABLE t{number()} ()"
    ),
    "no staging table": lambda: sql(f"DROP TABLE staging_{token(12)}"),
    "procedure raises": lambda: sql(
        f"DO $$ BEGIN RAISE 'batch {number()} is locked by {key()} since {moment()}'; END $$"
    ),
    "api 401": lambda: get(401, f"/oauth/accounts/{token(24)}/export?from={moment():%s}"),
    "api 422": lambda: get(422, f"/oauth/accounts/{token(24)}/export?from={moment():%s}"),
    "api 429": lambda: get(429, f"/v2/{table()}?page={number()}"),
    "api 500": lambda: get(500, f"/v2/jobs/{key()}/status"),
    "api 502 after retries": lambda: get(
        502, f"/v2/{table()}/{day()}", retry=Retry(1, status_forcelist=[502])
    ),
    "api 504 after retries": lambda: get(
        504, f"/v2/{table()}/{day()}", retry=Retry(1, status_forcelist=[504])
    ),
    "api hangs up": lambda: get("hang up", f"/v2/{table()}/{number()}"),
    "api redirects for ever": lambda: get(302, f"/login/{number()}"),
    "no charge": lambda: get(
        404, f"/v1/charges/ch_{token(24, 'ABCDEFGHabcdefghkmnpqrs0123456789')}"
    ),
    "no scheme": lambda: requests.get(f"/v2/invoices/{number()}", timeout=1),
    "token expired": lambda: aws(400, "ExpiredToken", "The token has expired.").put_object(
        **part()
    ),
    "no bucket": lambda: aws(404, "NoSuchBucket", "The bucket does not exist").put_object(**part()),
    "s3 is slow": lambda: aws("slow", timeout=0.05).get_object(**part()),
    "role may not start jobs": lambda: aws(
        400,
        "AccessDeniedException",
        f"User: arn:aws:sts::123456789012:assumed-role/etl/botocore-session-{number()} is not "
        "authorized to perform: glue:StartJobRun",
        "glue",
    ).start_job_run(JobName="clean"),
    "no job run": lambda: aws(
        400, "EntityNotFoundException", f"Job run jr_{token(64)} not found", "glue"
    ).get_job_run(JobName="clean", RunId="x"),
    "no bucket given": lambda: aws().get_object(Key=key()),
    "no key given": lambda: aws().get_object(Bucket="lake"),
    "no columns to select": lambda: frame()[["id", "country"]],
    "no column to drop": lambda: frame().drop(columns="legacy"),
    "no merge key": lambda: frame().merge(frame(), on="sku"),
    "no row": lambda: frame().loc[number() + 1000],
    "wrong date format": lambda: pd.to_datetime([f"{moment():%d %b %Y}"], format="%Y-%m-%d"),
    "text for a float": lambda: pd.Series([dice.choice(WORDS)]).astype(float),
    "empty csv": lambda: read_csv("\n" * dice.randint(0, 9)),
    "not utf-8": lambda: pd.read_csv(
        io.BytesIO(b"a\n" + b"x" * dice.randint(1, 999) + bytes([dice.randint(0x80, 0xBF)]))
    ),
    "sync times out": lambda: shell(
        "exec sleep 1", "sync", f"scheduled__{moment().isoformat()}", timeout=0.02
    ),
    "sync exits 127": lambda: shell("exit 127", "sync", f"s3://lake/{day()}/{token(32)}"),
    "export exits 127": lambda: shell("exit 127", "export", f"--pid={number()}"),
    "no working folder": lambda: shell("true", cwd=f"/srv/releases/{token(7)}"),
}
"""These were written with the first set, and no rule was adjusted to them."""


def provoke(cases):
    for label, case in cases.items():
        for _ in range(EACH):
            try:
                case()
            except Exception as error:
                yield {"label": label, "type": type(error).__name__, "message": str(error)[:500]}
            else:
                raise SystemExit(f"{label} did not fail")


json.dump({"first": list(provoke(FIRST)), "second": list(provoke(SECOND))}, sys.stdout)
