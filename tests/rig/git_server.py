"""git's smart HTTP behind a password. Usage: git_server.py PORT ROOT USER PASSWORD

/public/NAME is open, /private/NAME needs the password, and /slow/NAME answers only once the file
ROOT/go exists. /moved/NAME redirects to /private/NAME on the next port.
"""

import base64
import http.server
import os
import subprocess
import sys
import time
from pathlib import Path

PORT, ROOT, LOGIN = int(sys.argv[1]), Path(sys.argv[2]), ":".join(sys.argv[3:5])


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self, status, headers=(), body=b""):
        self.send_response(status)
        for header in [*headers, ("Content-Length", len(body))]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        _, area, rest = self.path.split("/", 2)
        expected = f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
        if area == "moved":
            host = self.headers["Host"].split(":")[0]
            return self.answer(302, [("Location", f"http://{host}:{PORT + 1}/private/{rest}")])
        if area == "private" and self.headers["Authorization"] != expected:
            return self.answer(401, [("WWW-Authenticate", 'Basic realm="git"')])
        while area == "slow" and not (ROOT / "go").exists():
            time.sleep(0.02)

        path, _, query = rest.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": ROOT,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": f"/{path}",
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = subprocess.run(
            ["git", "http-backend"], env=variables, input=request, stdout=subprocess.PIPE
        ).stdout
        head, _, body = reply.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.answer(int(headers.pop("Status", "200")[:3]), headers.items(), body)

    do_POST = do_GET


http.server.ThreadingHTTPServer(("", PORT), Handler).serve_forever()
