"""proxy.py PORT SOCKET DELAY COUNTER: an engine's socket as a distant TCP port.

It adds DELAY seconds to each round trip without limiting throughput, and a byte to the file
COUNTER for each HTTP request.
"""

import asyncio
import contextlib
import sys
import time


async def relay(reader, writer, delay, counter=None):
    in_flight = asyncio.Queue(maxsize=256)

    async def receive():
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 18):
                if counter:
                    counter.write(b"." * data.count(b" HTTP/1.1\r\n"))
                await in_flight.put((time.monotonic() + delay, data))
        await in_flight.put((time.monotonic() + delay, b""))

    receiver = asyncio.create_task(receive())
    with contextlib.suppress(OSError):
        while True:
            due, data = await in_flight.get()
            await asyncio.sleep(due - time.monotonic())
            if not data:
                writer.write_eof()
                break
            writer.write(data)
            await writer.drain()
    receiver.cancel()


async def main(port, socket, delay, counter):
    async def connect(client_reader, client):
        engine_reader, engine = await asyncio.open_unix_connection(socket)
        with contextlib.closing(client), contextlib.closing(engine):
            await asyncio.gather(
                relay(client_reader, engine, delay / 2, counter),
                relay(engine_reader, client, delay / 2),
            )

    server = await asyncio.start_server(connect, "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    with open(sys.argv[4], "wb", buffering=0) as requests:
        asyncio.run(main(int(sys.argv[1]), sys.argv[2], float(sys.argv[3]), requests))
