"""Serves fakesnow on loopback, with some of Snowflake's ways that it lacks: logins are checked, DDL commits, a closed
session rolls back, and a large result comes in chunks. The one argument is the password. It ends when
stdin closes."""

import base64
import gzip
import importlib
import json
import os
import re
import socket
import socketserver
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

os.environ.update(SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true", AWS_EC2_METADATA_DISABLED="true")
tempfile.tempdir = os.getcwd()

import adbc_driver_snowflake
import jwt
import pyarrow as pa
import uvicorn
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from fakesnow.converter import from_binding
from fakesnow.cursor import FakeSnowflakeCursor
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

# The package has a function of the same name.
server = importlib.import_module("fakesnow.server")

PASSWORD = sys.argv[1]
BATCH_ROWS, CHUNK_ROWS = 4_000, 40_000
# Valid in Snowflake, and unknown to DuckDB.
UNTRANSLATED = re.compile(r" COLLATE ''| AT \(TIMESTAMP => '[^']+'::TIMESTAMP_LTZ\)")
chunks: list[bytes] = []
plain_execute = FakeSnowflakeCursor.execute


def write_key(name: str, key: rsa.RSAPrivateKey, lock: serialization.KeySerializationEncryption) -> None:
    Path(f"{name}.p8").write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock))


def execute(cursor: FakeSnowflakeCursor, sql: str, *args: Any, **kwargs: Any) -> FakeSnowflakeCursor:
    if re.match(r"\s*(CREATE|ALTER|DROP)\b", sql, re.IGNORECASE):
        plain_execute(cursor, "COMMIT")
    return plain_execute(cursor, UNTRANSLATED.sub("", sql), *args, **kwargs)


def refusal(code: str, state: str, message: str) -> Response:
    return JSONResponse({"data": {"sqlState": state}, "code": code, "message": message, "success": False})


async def login(request: Request) -> Response:
    body = await request.body()
    data = json.loads(gzip.decompress(body) if request.headers.get("Content-Encoding") == "gzip" else body)["data"]
    if data["CLIENT_ENVIRONMENT"].get("PLATFORM") != ["disabled"]:
        return refusal("390400", "08004", "The client reported on its platform.")
    if data.get("AUTHENTICATOR") == "SNOWFLAKE_JWT":
        try:
            jwt.decode(data["TOKEN"], user_key.public_key(), algorithms=["RS256"])
        except jwt.InvalidTokenError:
            return refusal("390144", "08004", "JWT token is invalid.")
    elif (given := data.get("PASSWORD") or data.get("TOKEN")) != PASSWORD:
        # Snowflake does not repeat it. This shows whether the client would.
        return refusal("390100", "08004", f"Incorrect username or password was specified: {given}")
    return await server.login_request(request)


async def close(request: Request) -> Response:
    if request.query_params.get("delete"):
        server.to_conn(server.to_token(request)).rollback()
    return await server.session(request)


def stream_of(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows, max_chunksize=BATCH_ROWS)
    return sink.getvalue().to_pybytes()


async def query(request: Request) -> Response:
    response = await server.query_request(request)
    answer = json.loads(response.body)
    if response.status_code == 500:
        # The driver would take this for an outage, and try again for minutes.
        return refusal("000603", "XX000", answer["message"])
    data = answer["data"] or {}
    if data.get("total", 0) <= BATCH_ROWS or not data.get("rowsetBase64"):
        return response
    rows = pa.ipc.open_stream(base64.b64decode(data["rowsetBase64"])).read_all()
    data.update(rowsetBase64=base64.b64encode(stream_of(rows[:BATCH_ROWS])).decode(), chunks=[])
    for start in range(BATCH_ROWS, len(rows), CHUNK_ROWS):
        part = rows[start : start + CHUNK_ROWS]
        data["chunks"].append({"url": f"{request.base_url}chunks/{len(chunks)}", "rowCount": len(part)})
        chunks.append(stream_of(part))
    return JSONResponse(answer)


class SideDoor(socketserver.StreamRequestHandler):
    """Takes a line with a database and SQL, and gives the rows and `ok`."""

    def handle(self) -> None:
        database, script = self.rfile.readline().decode().split(" ", 1)
        try:
            cursor = server.shared_fs.connect(database, "PUBLIC").cursor()
            for sql in script.split(";"):
                if sql.startswith("duckdb "):
                    cursor._duck_conn.execute(sql.removeprefix("duckdb "))
                    sql = "select 1"
                cursor.execute(sql)
            lines = ["|".join("NULL" if cell is None else str(cell) for cell in row) for row in cursor.fetchall()]
            self.wfile.write("\n".join([*lines, "ok"]).encode())
        except Exception as error:
            self.wfile.write(repr(error).encode())


def end_with_stdin() -> None:
    os.read(0, 1)
    os._exit(0)


threading.Thread(target=end_with_stdin, daemon=True).start()
user_key = rsa.generate_private_key(65537, 2048)
write_key("plain", user_key, serialization.NoEncryption())
write_key("encrypted", user_key, serialization.BestAvailableEncryption(PASSWORD.encode()))
write_key("stranger", rsa.generate_private_key(65537, 2048), serialization.NoEncryption())
FakeSnowflakeCursor.execute = execute
server.from_binding = lambda binding: None if binding["value"] is None else from_binding(binding)
server.shared_fs.duck_conn.execute("SET GLOBAL autoinstall_known_extensions = false")
routes = [
    Route("/session/v1/login-request", login, methods=["POST"]),
    Route("/session", close, methods=["POST"]),
    Route("/queries/v1/query-request", query, methods=["POST"]),
    Route("/chunks/{number:int}", lambda request: Response(chunks[request.path_params["number"]])),
    *server.routes,
]
front = socket.create_server(("127.0.0.1", 0))
side = socketserver.ThreadingTCPServer(("127.0.0.1", 0), SideDoor)
threading.Thread(target=side.serve_forever, daemon=True).start()
driver = Path(adbc_driver_snowflake.__file__).with_name("libadbc_driver_snowflake.so")
Path("nearly").write_text(f"{front.getsockname()[1]}\n{side.server_address[1]}\n{driver}")
os.rename("nearly", "ready")
uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="warning")).run([front])
